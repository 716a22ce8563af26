# Three runners every 15 minutes, each with its share of the groups. To change their number, change all three 3s.
# It needs an image from docker/Dockerfile, the ConfigMap `wakeline` with wakeline.toml, the Secret `wakeline` with the
# variables that the config names, and a volume that all runners can write, for the record of the alerts sent.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: wakeline
spec:
  schedule: "*/15 * * * *"
  # Runs may overlap, so that one shard's long load holds up no other.
  concurrencyPolicy: Allow
  jobTemplate:
    spec:
      completionMode: Indexed
      completions: 3
      parallelism: 3
      backoffLimitPerIndex: 0
      template:
        spec:
          restartPolicy: Never
          securityContext:
            fsGroup: 1000
          containers:
            - name: wakeline
              image: wakeline
              # Exit code 4, another run holds the lock, counts as success.
              command: [sh, -c, 'wakeline sync --shard "$JOB_COMPLETION_INDEX/3" || [ $? -eq 4 ]']
              workingDir: /data
              envFrom:
                - secretRef:
                    name: wakeline
              volumeMounts:
                - { name: data, mountPath: /data }
                - { name: config, mountPath: /data/wakeline.toml, subPath: wakeline.toml }
          volumes:
            - { name: data, persistentVolumeClaim: { claimName: wakeline } }
            - { name: config, configMap: { name: wakeline } }
