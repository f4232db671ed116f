# For the default controller. Ingress has no standard way to hash on a header, lengthen a timeout or lift the limit on
# bodies, so add your controller's annotations for what "The balancer" in
# docs/hosting/cluster.md lists.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: vivarium
  labels:
    app.kubernetes.io/name: vivarium
spec:
  tls:
    - hosts: [plugins.example.com]
      secretName: vivarium-tls
  rules:
    - host: plugins.example.com
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: vivarium
                port:
                  name: http
