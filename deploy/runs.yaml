# Holds the run folders. It has a file of its own, so that deleting a load test keeps them.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: locust-llm-runs
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 10Gi
