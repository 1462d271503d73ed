<?xml version="1.0" encoding="UTF-8"?>
<!-- Fast DDS's shared memory holds half a megabyte by default, less than one image. This makes it 64 MiB.
     For the camera's driver and the recogniser, set FASTDDS_DEFAULT_PROFILES_FILE to this file.
     On Humble and Jazzy the variable is FASTRTPS_DEFAULT_PROFILES_FILE. -->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>large_shared_memory</transport_id>
      <type>SHM</type>
      <segment_size>67108864</segment_size>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="large_images" is_default_profile="true">
    <rtps>
      <userTransports>
        <transport_id>large_shared_memory</transport_id>
      </userTransports>
    </rtps>
  </participant>
</profiles>
