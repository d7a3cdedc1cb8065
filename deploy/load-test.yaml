# One sweep: a master that writes the run folder, and workers that send the requests.
# Set the image, and the master's arguments. Needs runs.yaml.
apiVersion: batch/v1
kind: Job
metadata:
  name: locust-llm-master
spec:
  # A master that is evicted, or that gave up waiting, starts again and runs the missing cells.
  backoffLimit: 6
  podFailurePolicy:
    rules:
      - action: FailJob  # a missed SLO or an invalid cell is a result
        onExitCodes: {operator: In, values: [1, 3]}
  template:
    metadata:
      labels: {app: locust-llm, role: master}
      annotations:
        cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 120  # to save and report the finished cells
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, fsGroup: 1000}
      containers:
        - name: master
          image: locust-llm
          args:
            - run
            - --host=http://vllm:8000
            - --profile=classification
            - --profile=generation
            - --users=16,32,64,128
            - --expect-workers=2  # as many as the replicas below
            - --master-bind-host=*
            - --out=/runs/sweep  # a new name for each sweep
            - --resume
          env:
            - name: OPENAI_API_KEY
              valueFrom:
                secretKeyRef: {name: llm-api-key, key: key, optional: true}
          ports:
            - {name: workers, containerPort: 5557}
          resources:
            requests: {cpu: "2", memory: 2Gi}
          volumeMounts:
            - {name: runs, mountPath: /runs}
      volumes:
        - name: runs
          persistentVolumeClaim: {claimName: locust-llm-runs}
---
apiVersion: v1
kind: Service
metadata:
  name: locust-llm-master
spec:
  selector: {app: locust-llm, role: master}
  ports:
    - {name: workers, port: 5557, targetPort: workers}
---
# Locust's protocol has no authentication, so only the workers may reach the master.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: locust-llm-master
spec:
  podSelector:
    matchLabels: {app: locust-llm, role: master}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: locust-llm, role: worker}
---
# Workers exit when the master does. A Deployment brings them back for a master that resumes.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: locust-llm-worker
spec:
  replicas: 2
  selector:
    matchLabels: {app: locust-llm, role: worker}
  template:
    metadata:
      labels: {app: locust-llm, role: worker}
      annotations:  # or a scale-down of the nodes may evict a worker in the middle of a cell
        cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true}
      containers:
        - name: worker
          image: locust-llm
          args: [worker, --master-host=locust-llm-master]
          env:
            - name: OPENAI_API_KEY  # the master never sends it
              valueFrom:
                secretKeyRef: {name: llm-api-key, key: key, optional: true}
          resources:
            # A worker uses one core. A CPU limit would throttle it, and show as client lag.
            requests: {cpu: "1", memory: 1Gi}
