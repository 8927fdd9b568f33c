# Gives each pod the name that its broker advertises. Clients reach that pod's kproxy by the same name.
apiVersion: v1
kind: Service
metadata:
  name: kafka
spec:
  clusterIP: None
  publishNotReadyAddresses: true # The controllers must find each other before any pod is ready.
  selector:
    app.kubernetes.io/name: kafka
  ports:
    - {name: kafka, port: 9092}
    - {name: controller, port: 9093}
    - {name: kproxy, port: 9192}
---
# Clients bootstrap from port 9192 to go through kproxy, and from 9092 to go past it.
apiVersion: v1
kind: Service
metadata:
  name: kafka-bootstrap
spec:
  selector:
    app.kubernetes.io/name: kafka
  ports:
    - {name: kafka, port: 9092}
    - {name: kproxy, port: 9192}
---
# For Prometheus. A ServiceMonitor names the job after the Service.
apiVersion: v1
kind: Service
metadata:
  name: kproxy-sidecar
  labels:
    app.kubernetes.io/name: kproxy
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: kafka
  ports:
    - {name: admin, port: 9190}
