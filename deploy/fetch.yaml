# A pod for `kubectl cp` to copy run folders from, once the master has ended.
apiVersion: v1
kind: Pod
metadata:
  name: locust-llm-fetch
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  securityContext: {runAsNonRoot: true, runAsUser: 1000}
  terminationGracePeriodSeconds: 0
  containers:
    - name: fetch
      image: busybox:1.37
      command: [sleep, "3600"]
      volumeMounts:
        - {name: runs, mountPath: /runs, readOnly: true}
  volumes:
    - name: runs
      persistentVolumeClaim: {claimName: locust-llm-runs}
