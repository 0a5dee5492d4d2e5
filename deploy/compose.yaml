# qfs in one container and vLLM in another. The mount propagates between them
# through the host's /mnt/qfs, which must exist on a shared mount.
#
#   MODEL=/models/Qwen3-32B docker compose -f deploy/compose.yaml up
#
# Not run: the project's tests have no container engine.
services:
  qfs:
    build: { context: .., dockerfile: deploy/Dockerfile }
    command: [mount, /source, /mnt/qfs/model, --view, fp8-block128, --allow-other]
    devices: [/dev/fuse]
    cap_add: [SYS_ADMIN]
    security_opt: ["apparmor=unconfined"]
    volumes:
      - ${MODEL:?the checkpoint's directory}:/source:ro
      - /mnt/qfs:/mnt/qfs:rshared
    healthcheck:
      test: [CMD, cat, /mnt/qfs/model/.qfs/stats.json]
      interval: 5s

  vllm:
    image: vllm/vllm-openai
    entrypoint: [vllm, serve, /mnt/qfs/model/fp8-block128]
    depends_on:
      qfs: { condition: service_healthy }
    gpus: all
    ipc: host
    ports: ["127.0.0.1:8000:8000"]
    volumes:
      - /mnt/qfs:/mnt/qfs:ro,rslave
