# One search on Kubernetes with KubeRay, on zero to eight GPU pods. docs/clusters.md has the steps.
# Fill in the words in capitals.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: raytune-reg
spec:
  # --resume starts a new run where there is none, so a retry goes on where the last attempt stopped.
  entrypoint: raytune-reg tune --space regsl --data /data/photos --out s3://BUCKET/runs/a --resume
  backoffLimit: 3
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: 2.61.0
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      idleTimeoutSeconds: 60
    headGroupSpec:
      serviceType: ClusterIP # the dashboard stays inside the Kubernetes cluster
      rayStartParams:
        num-cpus: "0" # it decodes the images and runs the search, but no trial
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: head
              image: REGISTRY/raytune-reg:TAG
              envFrom: [{secretRef: {name: bucket-credentials}}]
              resources:
                limits: {cpu: "4", memory: 16Gi}
              volumeMounts: [{name: data, mountPath: /data, readOnly: true}]
          # Only the head reads the images.
          volumes: [{name: data, persistentVolumeClaim: {claimName: DATA_CLAIM}}]
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            # Add your spot node pool's nodeSelector and toleration here.
            tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
            containers:
              - name: worker
                image: REGISTRY/raytune-reg:TAG
                envFrom: [{secretRef: {name: bucket-credentials}}]
                resources:
                  limits: {cpu: "3", memory: 12Gi, nvidia.com/gpu: "1"}
