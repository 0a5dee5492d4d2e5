# Exports one checkpoint with eight pods. The last to finish completes the
# directory, and an evicted pod resumes its part. Not run on a cluster.
apiVersion: batch/v1
kind: Job
metadata:
  name: qfs-export
spec:
  completionMode: Indexed
  completions: 8 # the N of --part below
  parallelism: 8
  backoffLimitPerIndex: 3
  template:
    spec:
      restartPolicy: Never
      # An export needs neither FUSE nor root.
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
      containers:
        - name: qfs
          image: qfs # any image with qfs on PATH
          command: [qfs, export]
          args: [/models/source, /models/source-fp8, --view, fp8-block128, --part, "$(PART)/8"]
          env:
            - name: PART
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
          resources:
            requests: {cpu: "4", memory: 1Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models}
      volumes:
        - name: models
          persistentVolumeClaim:
            claimName: models # ReadWriteMany, and writable by user 1000
