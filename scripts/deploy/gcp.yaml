# An on-demand head, and from zero to eight spot GPU workers on Google Cloud. docs/clusters.md has the steps.
# Fill in the words in capitals.
cluster_name: raytune-reg
max_workers: 8
idle_timeout_minutes: 2

provider:
  type: gcp
  region: us-central1
  availability_zone: us-central1-a
  project_id: PROJECT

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
      machineType: n2-standard-8
      disks: &disk
        - boot: true
          autoDelete: true
          type: PERSISTENT
          initializeParams: {diskSizeGb: 200, sourceImage: IMAGE_WITH_DOCKER_AND_NVIDIA_DRIVER}
  gpu-worker:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 4, GPU: 1}
    node_config:
      machineType: g2-standard-4 # comes with one L4
      disks: *disk
      scheduling: {provisioningModel: SPOT, instanceTerminationAction: DELETE, onHostMaintenance: TERMINATE}
      # Ray creates this account, with access to buckets, for the head. Workers write checkpoints, so they need one too.
      serviceAccounts:
        - email: ray-autoscaler-sa-v1@PROJECT.iam.gserviceaccount.com
          scopes: [https://www.googleapis.com/auth/devstorage.read_write]

# The image has everything, and Ray's defaults would install a nightly build.
setup_commands: []
head_setup_commands: []

# The dashboard listens on loopback. `ray dashboard` reaches it through ssh.
head_start_ray_commands:
  - ray stop
  - >-
    RAY_enable_autoscaler_v2=1 ray start --head --port=6379 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
