# Holds one GPU for five minutes and does nothing with it: see docs/deploy.md.
apiVersion: batch/v1
kind: Job
metadata:
  name: first-finding
  namespace: gpulens
spec:
  backoffLimit: 0
  ttlSecondsAfterFinished: 600
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists}
      containers:
        - name: sleep
          image: busybox:1.37
          command: [sleep, "300"]
          resources:
            limits: {nvidia.com/gpu: 1}
