# vLLM on one TPU v6e 2x2 slice in GKE Autopilot, with its metrics in managed Prometheus.
# A report's limit.yaml adds the ConfigMap vllm-limit, whose values replace those of vllm-defaults
# when the pods next start.
apiVersion: v1
kind: ConfigMap
metadata:
  name: vllm-defaults
data:
  MAX_NUM_QUEUED_REQS: "1000000"  # no limit, so that a sweep can find the cap
  MAX_NUM_QUEUED_TOKENS: "1000000000"
  SHUTDOWN_TIMEOUT: "300"  # to finish the streams in flight; vLLM's default of 0 cuts them off
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: vllm
spec:
  progressDeadlineSeconds: 5400
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}  # an update needs no second slice
  selector:
    matchLabels: {app: vllm}
  template:
    metadata:
      labels: {app: vllm}
    spec:
      nodeSelector:
        cloud.google.com/gke-tpu-accelerator: tpu-v6e-slice
        cloud.google.com/gke-tpu-topology: 2x2
      # Otherwise the Service below sets VLLM_PORT to a URL, which vLLM refuses.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 330  # the pause, SHUTDOWN_TIMEOUT, and time to exit
      containers:
        - name: vllm
          image: vllm/vllm-tpu:v0.32.0
          command: [vllm, serve]
          args:
            - google/gemma-3-27b-it
            - --port=8000
            - --tensor-parallel-size=4
            - --max-model-len=32768
            - --max-num-batched-tokens=8192
            - --max-num-seqs=512
            - --max-num-queued-reqs=$(MAX_NUM_QUEUED_REQS)
            - --max-num-queued-tokens=$(MAX_NUM_QUEUED_TOKENS)
            - --shutdown-timeout=$(SHUTDOWN_TIMEOUT)
            - --disable-chunked-mm-input  # tpu-inference asks for it with a multimodal model
            - --enable-prompt-tokens-details  # so that each reply counts its cache hits
          envFrom:
            - configMapRef: {name: vllm-defaults}
            - configMapRef: {name: vllm-limit, optional: true}
          env:
            # With several API servers or data parallelism, vLLM otherwise gives up after 600 s.
            - {name: VLLM_ENGINE_READY_TIMEOUT_S, value: "3600"}
            - {name: VLLM_TPU_BUCKET_PADDING_GAP, value: "0"}  # see `locust-llm padding`
            - {name: VLLM_NO_USAGE_STATS, value: "1"}
            - {name: HF_HOME, value: /cache/models}
            - {name: VLLM_XLA_CACHE_PATH, value: /cache/compiled}
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {name: hf-token, key: token}
          ports:
            - {name: http, containerPort: 8000}
          resources:
            requests: {cpu: "32", memory: 256Gi, google.com/tpu: 4}
            limits: {google.com/tpu: 4}
          startupProbe:  # an hour, to download the weights and compile every bucket
            httpGet: {path: /health, port: http}
            periodSeconds: 10
            failureThreshold: 360
          readinessProbe:  # patient, so that a saturated server stays in the Service
            httpGet: {path: /health, port: http}
            timeoutSeconds: 10
            failureThreshold: 12
          lifecycle:
            preStop:  # requests still come until every load balancer has dropped the pod
              sleep: {seconds: 10}
          volumeMounts:
            - {name: cache, mountPath: /cache}
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        - name: cache  # in the host's memory; a new pod downloads and compiles again
          emptyDir: {medium: Memory}
        - name: shared-memory
          emptyDir: {medium: Memory}
---
apiVersion: v1
kind: Service
metadata:
  name: vllm
spec:
  selector: {app: vllm}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: monitoring.googleapis.com/v1
kind: PodMonitoring
metadata:
  name: vllm
spec:
  selector:
    matchLabels: {app: vllm}
  endpoints:
    - {port: http, path: /metrics, interval: 15s}
