# Parameters of the recognizer node, with their defaults. Copy this file, uncomment what you need, and pass it on:
#   ros2 launch robust_perception recognize.launch.py image:=/camera/image_raw params_file:=my_cell.yaml
#   robust-perception replay BAG --model MODEL --settings my_cell.yaml
# ROS takes a list only if its numbers are all of one type: write [0.0, 0.0, 0.1], not [0, 0, 0.1].
/**:
  ros__parameters:
    autostart: true                # false: wait for lifecycle transitions

    # A file with any of the part, gripper, tolerance and search parameters, which it overrides.
    # job: bracket_job.yaml

    # The part: model files from `robust-perception train` ...
    # models: [bracket.model]
    # ... or a CAD file, trained on the first CameraInfo and cached.
    # mesh: bracket.stl
    # units: mm                    # m, cm, mm or in; only STL, OBJ and PLY need it
    # distance_min: 0.4            # metres from the camera to the part's centre
    # distance_max: 0.7
    # max_tilt_deg: 180.0          # between the file's z axis and the direction to the camera
    # symmetry: ""                 # rotations to treat as equivalent, such as "z:round" or "z:4 x:2"
    # model_cache: ""              # empty: ~/.cache/robust_perception/models

    # The camera.
    # rectified: false             # use P, not K and D; true by default for a topic named image_rect
    # compressed: false            # true: subscribe to IMAGE/compressed
    # frame_id: ""                 # overrides the frame_id in the image's header
    # frame_axes: auto             # raw or rectified: the images on which a stereo camera's TF frame was calibrated
    # max_age: 1.0                 # maximum seconds between a stamp and the node's clock; 0: no check
    # stamp_delay: 0.2             # maximum seconds from the exposure to its stamp; 0.0: the stamps are exact
    # readout_time: 0.03           # seconds from the first row to the last; 0.0: a global shutter
    # capture_service: /capture    # a software-triggered camera's std_srvs/Trigger service; default: none
    # stale_after: 2.0             # seconds without an image until /diagnostics reports STALE

    # Depth, from the topic `depth` or `points`.
    # use_depth: false
    # use_image: true              # false by default if `depth` or `points` is remapped and `image` is not
    # depth_factors: [1.0]         # for each camera, from `robust-perception calibrate`
    # focal_factors: [1.0]         # the same for the focal length in its CameraInfo
    # depth_tolerance: 0.05        # maximum seconds between the stamps of an image and its depth

    # Several views.
    # cameras: [/side/image_raw]   # the image topics of further cameras; default: none
    # camera_depths: [/side/depth/image_raw]  # with use_depth: one for each, or ""
    # sync_tolerance: 0.25         # maximum seconds between the stamps of two cameras
    # sync_timeout: 1.0            # maximum seconds to wait for depth or for another camera
    # gather_views: false          # true: ~/recognize acts as ~/add_view
    # next_view_tilt_deg: 35.0     # maximum angle between the next view and the first
    # next_view_distance_min: 0.0  # metres from the parts
    # next_view_distance_max: 0.0  # 0: no limit

    # Grasps.
    # gripper: gripper.yaml        # default: no grasps
    # bin: bin.yaml                # walls and floor, in target_frame; from `robust-perception bin`

    # The tolerance of a green pose. With no tolerance: a tenth of the part's diameter, at every point of it.
    # tolerance_mm: 0.0
    # tolerance_deg: 0.0
    # tolerance_sideways_mm: 0.0
    # tolerance_depth_mm: 0.0
    # tolerance_point: [0.0, 0.0, 0.01]  # metres in the CAD file's axes, such as the grasp; default: every point
    # mirror_odds: 0.05            # prior odds that a chiral part is its mirror image; 0.0 if that never occurs

    # Standard deviations of errors that an image cannot reveal. `robust-perception check` measures them.
    # focal_sigma: 0.001           # relative
    # principal_point_sigma: 0.5   # pixels
    # size_sigma: 0.001            # relative
    # hand_eye_sigma_mm: 0.5       # these two apply only with a target_frame
    # hand_eye_sigma_deg: 0.05

    # The search.
    # roi: [100, 50, 400, 300]     # x, y, width, height of the pixels that contain the parts' centres; default: all
    # parts_wanted: 0              # stop at this many greens; 0: find all
    # deadline: 0.0                # seconds; 0: none
    # follow: 0                    # track parts, with a full search every this many frames; 0: off
    # threads: 0                   # 0: one per core
    # estimator: reweighted        # or l1, lmeds, snooping

    # Frames.
    # target_frame: base_link      # default: the camera's
    # transform_timeout: 0.5       # seconds that a frame waits for TF
    # reference_frames: [0.0, 0.0, 0.01, 0.0, 0.0, 0.0, 1.0]  # x y z qx qy qz qw for each model; default: the CAD origin
    # publish_tf: false

    # The bin, as a box in a TF frame with z up. Nothing outside it is reported. Default: none.
    # bin_frame: bin
    # bin_min: [-0.2, -0.15, -0.01]
    # bin_max: [0.2, 0.15, 0.2]

    # One frame for each call of ~/recognize.
    # trigger_only: false
    # settle_time: 0.1             # seconds from the request to the exposure
    # trigger_timeout: 10.0
    # keep_frames: 0               # record this many triggered frames as a bag, for `replay`
    # keep_directory: ~/.ros/robust_perception
