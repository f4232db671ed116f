apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: vivarium
  labels:
    app.kubernetes.io/name: vivarium
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: vivarium
