apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: kafka
spec:
  serviceName: kafka
  replicas: 3
  podManagementPolicy: Parallel # No broker is ready before the controllers have a quorum.
  selector:
    matchLabels:
      app.kubernetes.io/name: kafka
  template:
    metadata:
      labels:
        app.kubernetes.io/name: kafka
      annotations:
        kubectl.kubernetes.io/default-container: kafka
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # Kafka's image takes every KAFKA_* variable for a setting.
      terminationGracePeriodSeconds: 120
      securityContext:
        runAsNonRoot: true
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}

      initContainers:
        # A startup probe here would hold the broker back, and a readiness probe
        # would take it out of service. /livez does not depend on the broker.
        - name: kproxy
          image: kproxy
          imagePullPolicy: IfNotPresent
          restartPolicy: Always # Starts before the broker, and stops after it.
          ports:
            - {name: kproxy, containerPort: 9192}
            - {name: kproxy-admin, containerPort: 9190}
          livenessProbe:
            httpGet: {path: /livez, port: 9190}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 1Gi}
          securityContext:
            runAsUser: 65532
            runAsGroup: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # The whole folder: a subPath is never updated.
            - {name: kproxy, mountPath: /etc/kproxy, readOnly: true}

      containers:
        # Nothing here is for kproxy. Brokers replicate on port 9092, past it.
        - name: kafka
          image: apache/kafka:4.4.0
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: KAFKA_NODE_ID
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}}
            - {name: CLUSTER_ID, value: a3Byb3h5LWV4YW1wbGUtMQ} # Make your own: kafka-storage.sh random-uuid
            - {name: KAFKA_PROCESS_ROLES, value: "broker,controller"}
            - {name: KAFKA_LISTENERS, value: "PLAINTEXT://:9092,CONTROLLER://:9093"}
            - {name: KAFKA_ADVERTISED_LISTENERS, value: "PLAINTEXT://$(POD_NAME).kafka.$(POD_NAMESPACE).svc:9092"}
            - {name: KAFKA_CONTROLLER_LISTENER_NAMES, value: CONTROLLER}
            - {name: KAFKA_CONTROLLER_QUORUM_VOTERS, value: "0@kafka-0.kafka:9093,1@kafka-1.kafka:9093,2@kafka-2.kafka:9093"}
            - {name: KAFKA_LOG_DIRS, value: /var/lib/kafka/data/log} # Kafka refuses a folder that holds lost+found.
            - {name: KAFKA_DEFAULT_REPLICATION_FACTOR, value: "3"}
            - {name: KAFKA_MIN_INSYNC_REPLICAS, value: "2"}
          ports:
            - {name: kafka, containerPort: 9092}
            - {name: controller, containerPort: 9093}
          readinessProbe:
            tcpSocket: {port: 9092}
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext:
            runAsUser: 1000
            runAsGroup: 1000
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/kafka/data}

      volumes:
        - name: kproxy
          configMap: {name: kproxy-sidecar}

  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
