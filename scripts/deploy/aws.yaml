# An on-demand head, and from zero to eight spot GPU workers on AWS. docs/clusters.md has the steps.
# Fill in the words in capitals.
cluster_name: raytune-reg
max_workers: 8
idle_timeout_minutes: 2

provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false # terminate idle workers: spot instances cannot be stopped

auth:
  ssh_user: ubuntu

docker:
  image: REGISTRY/raytune-reg:TAG
  container_name: raytune_reg
  run_options: ["--ulimit nofile=65536:65536"]

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # it decodes the images and runs the search, but no trial
    node_config:
      InstanceType: m6i.2xlarge
      ImageId: &image AMI_WITH_DOCKER_AND_NVIDIA_DRIVER
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}
  gpu_worker:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 4, GPU: 1}
    node_config:
      InstanceType: g5.xlarge
      ImageId: *image
      BlockDeviceMappings: *disk
      InstanceMarketOptions: {MarketType: spot}
      # Ray creates this profile, with access to S3, for the head. Workers write checkpoints, so they need one too.
      IamInstanceProfile: {Name: ray-autoscaler-v1}

# The image has everything, and Ray's defaults would install a nightly build.
setup_commands: []
head_setup_commands: []

# The dashboard listens on loopback. `ray dashboard` reaches it through ssh, the only open port.
head_start_ray_commands:
  - ray stop
  - >-
    RAY_enable_autoscaler_v2=1 ray start --head --port=6379 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
