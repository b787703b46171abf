# Gateways find the nodes as this name's addresses.
apiVersion: v1
kind: Service
metadata:
  name: baton-sandbox-nodes
spec:
  clusterIP: None
  # A node that is draining is no longer ready, and still has sandboxes.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: baton-sandbox-node
  ports:
    - {name: https, port: 8642, targetPort: https}
    - {name: grpc, port: 8643, targetPort: grpc}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: baton-sandbox-node
spec:
  replicas: 3
  serviceName: baton-sandbox-nodes
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: baton-sandbox-node
  template:
    metadata:
      labels:
        app.kubernetes.io/name: baton-sandbox-node
    spec:
      priorityClassName: baton-durable
      # For the drain. Sandboxes that are left after it end, and jobs rebuild theirs on other nodes.
      terminationGracePeriodSeconds: 900
      # Process 1 has to reap orphans, so it is not ours.
      shareProcessNamespace: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: baton-sandbox-node
      containers:
        - name: node
          image: baton
          command:
            - baton
            - sandbox
            - serve
            - --host=0.0.0.0
            - --port=8642
            - --grpc-port=8643
            - --name=$(POD_NAME)
            - --state=/var/lib/baton/state
            - --tls-cert=/etc/baton/tls/tls.crt
            - --tls-key=/etc/baton/tls/tls.key
            - --gateway-key-file=/etc/baton/keys/node-key
            - --projects=/etc/baton/keys/projects.toml
            # Otherwise a client's network rule could name the cluster's own pods and services.
            - --deny=10.0.0.0/8
            - --deny=100.64.0.0/10
            - --deny=172.16.0.0/12
            - --deny=192.168.0.0/16
            - --deny=fc00::/7
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: HOME, value: /var/lib/baton}
          envFrom:
            - secretRef: {name: baton-image-store, optional: true}
          ports:
            - {name: https, containerPort: 8642}
            - {name: grpc, containerPort: 8643}
          readinessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /health}
            timeoutSeconds: 5
          lifecycle:
            preStop:
              exec:
                command:
                  - baton
                  - sandbox
                  - drain
                  - https://localhost:8642
                  - --wait
                  - --tls-ca=/etc/baton/tls/ca.crt
                  - --key-file=/etc/baton/keys/node-key
          # A node admits sandboxes by its machine's free memory, so give it a machine, and request most of that.
          resources:
            requests: {cpu: 500m, memory: 2Gi}
          # For the namespaces, mounts and cgroups of sandboxes. Nothing in a sandbox has these rights.
          securityContext:
            privileged: true
            runAsUser: 0
          volumeMounts:
            - {name: home, mountPath: /var/lib/baton}
            - {name: tls, mountPath: /etc/baton/tls, readOnly: true}
            - {name: keys, mountPath: /etc/baton/keys, readOnly: true}
      volumes:
        - {name: home, emptyDir: {}}
        - {name: tls, secret: {secretName: baton-node-tls, defaultMode: 0400}}
        - name: keys
          secret:
            secretName: baton-sandbox-keys
            defaultMode: 0400
            items:
              - {key: node-key, path: node-key}
              - {key: projects.toml, path: projects.toml}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: baton-sandbox-node
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: baton-sandbox-node
