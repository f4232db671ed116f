# Validated against the Kubernetes schemas, but never run.
# docs/hosting/cluster.md says how to make the Secret.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: vivarium
  labels:
    app.kubernetes.io/name: vivarium
spec:
  replicas: 3
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: vivarium
  template:
    metadata:
      labels:
        app.kubernetes.io/name: vivarium
    spec:
      automountServiceAccountToken: false
      # Otherwise the Service would set VIVARIUM_PORT and the like.
      enableServiceLinks: false
      # --shutdown-delay, ten seconds for running calls, and time to write the last answers.
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: vivarium
      containers:
        - name: vivarium
          # Build deploy/Dockerfile, and push it to a registry of yours.
          image: registry.example.com/vivarium:0.1.0
          args:
            - serve
            - --listen=0.0.0.0:7340
            - --public-origin=https://plugins.example.com
            - --shutdown-delay=10
          # VIVARIUM_DATABASE, VIVARIUM_BLOBS, VIVARIUM_KEY and the AWS_ variables.
          envFrom:
            - secretRef:
                name: vivarium
          ports:
            - name: http
              containerPort: 7340
          # A host answers once it has started every deployment.
          startupProbe:
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 2
            failureThreshold: 300
          # Not /readyz: restarting a host does not bring its database back.
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          # The hosts share their database. If all left the Service when that is full, nobody could delete anything.
          readinessProbe:
            httpGet:
              path: /readyz?exclude=disk
              port: http
            periodSeconds: 2
            timeoutSeconds: 3
            failureThreshold: 2
          resources:
            requests:
              cpu: "1"
              memory: 2Gi
            limits:
              memory: 8Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            # Compiled plugins, which a new pod makes again.
            - name: data
              mountPath: /var/lib/vivarium
            - name: scratch
              mountPath: /tmp
      volumes:
        - name: data
          emptyDir: {}
        - name: scratch
          emptyDir: {}
