# vLLM serving a view, with qfs as a sidecar (Kubernetes 1.29 or later). The
# sidecar is ready before vLLM starts, and stops after it.
#
# Build the qfs image from deploy/Dockerfile, and set your own image and claimName.
# Not run: the project's tests have no cluster.
apiVersion: v1
kind: Pod
metadata:
  name: vllm-qfs
spec:
  initContainers:
    - name: qfs
      image: qfs
      restartPolicy: Always
      args: [mount, /models/Qwen3-32B, /mnt/qfs/model, --view, fp8-block128, --allow-other]
      securityContext:
        privileged: true # Bidirectional propagation requires it.
      resources:
        limits: { memory: 4Gi }
      startupProbe:
        exec:
          command: [cat, /mnt/qfs/model/.qfs/stats.json]
        periodSeconds: 1
        failureThreshold: 120
      volumeMounts:
        - { name: models, mountPath: /models, readOnly: true }
        - { name: views, mountPath: /mnt/qfs, mountPropagation: Bidirectional }
  containers:
    - name: vllm
      image: vllm/vllm-openai
      command: [vllm, serve, /mnt/qfs/model/fp8-block128]
      ports:
        - containerPort: 8000
      resources:
        limits: { nvidia.com/gpu: 1 }
      volumeMounts:
        - { name: views, mountPath: /mnt/qfs, mountPropagation: HostToContainer }
  volumes:
    - name: models
      persistentVolumeClaim: { claimName: models, readOnly: true }
    - name: views
      emptyDir: {}
