# Three members. Set the image, then: kubectl apply -f statefulset.yaml
# Clients connect to zabd:2181.
apiVersion: v1
kind: ConfigMap
metadata:
  name: zabd
data:
  zoo.cfg: |
    dataDir=/var/lib/zabd
    clientPort=2181
    tickTime=2000
    initLimit=10
    syncLimit=5
    quorumListenOnAllIPs=true
    admin.serverAddress=0.0.0.0
    admin.serverPort=8080
    server.1=zabd-0.zabd-peers:2888:3888
    server.2=zabd-1.zabd-peers:2888:3888
    server.3=zabd-2.zabd-peers:2888:3888
---
apiVersion: v1
kind: Service
metadata:
  name: zabd-peers
spec:
  clusterIP: None
  # Members must find each other before any of them is ready.
  publishNotReadyAddresses: true
  selector: {app: zabd}
  ports:
    - {name: quorum, port: 2888}
    - {name: admin, port: 8080}
---
apiVersion: v1
kind: Service
metadata:
  name: zabd
spec:
  selector: {app: zabd}
  ports:
    - {name: client, port: 2181}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: zabd
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: zabd}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: zabd
spec:
  serviceName: zabd-peers
  replicas: 3
  # A new ensemble is founded by all of its members together, so the first pod
  # cannot become ready before the others start.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: zabd}
  template:
    metadata:
      labels: {app: zabd}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app: zabd}
      containers:
        - name: zabd
          image: zabd:latest
          command:
            - sh
            - -ec
            - |
              [ -s /var/lib/zabd/myid ] || expr "${HOSTNAME##*-}" + 1 >/var/lib/zabd/myid
              exec zabd serve /etc/zabd/zoo.cfg
          ports:
            - {name: client, containerPort: 2181}
            - {name: quorum, containerPort: 2888}
            - {name: admin, containerPort: 8080}
          # The admin port opens once the data is loaded. Allow half an hour.
          startupProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 2
            failureThreshold: 900
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 6
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 2
          resources:
            requests: {cpu: "1", memory: 1Gi}
            # zabd derives its tree size limit from this one, or else from the node's memory.
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/zabd}
            - {name: config, mountPath: /etc/zabd, readOnly: true}
      volumes:
        - name: config
          configMap: {name: zabd}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
