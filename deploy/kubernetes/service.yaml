apiVersion: v1
kind: Service
metadata:
  name: vivarium
  labels:
    app.kubernetes.io/name: vivarium
spec:
  selector:
    app.kubernetes.io/name: vivarium
  ports:
    - name: http
      port: 7340
      targetPort: http
