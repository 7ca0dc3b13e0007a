# Two replicas on PostgreSQL and AWS KMS. docs/reference/deployment.md says what to make first and what to change.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: signerd
  annotations:
    eks.amazonaws.com/role-arn: arn:aws:iam::111122223333:role/signerd
automountServiceAccountToken: false
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: signerd
data:
  signerd.toml: |
    listen = "0.0.0.0:7402"
    advertise = "signerd.signerd.svc:7402"
    metrics = "0.0.0.0:7404"
    store_file = "store-url"

    [devices.kms]
    kms = "aws:us-east-1"
    kms_key_policy = "key-policy.json"
  policy.toml: |
    currency = "USD"

    [defaults]
    duplicates = "ask"
    risk.price_jump = "ask"

    [payees.shop]
    origin = "https://api.shop.example"
    pay_to = ["0x01989b6F69ED74b19FD01CDe2D4983b7995c5c69"]

    [agents.researcher]
    payees = ["shop"]
    networks = ["base-sepolia"]
    assets = ["USDC"]
    max_payment = "0.50"
    budgets = { "24h" = "5.00" }
  # Each role also needs these actions in its own IAM policy: see docs/reference/kms.md.
  key-policy.json: |
    {
      "Version": "2012-10-17",
      "Statement": [
        {
          "Sid": "Signer",
          "Effect": "Allow",
          "Principal": { "AWS": "arn:aws:iam::111122223333:root" },
          "Condition": { "ArnEquals": { "aws:PrincipalArn": "arn:aws:iam::111122223333:role/signerd" } },
          "Action": ["kms:Sign", "kms:GetPublicKey", "kms:DescribeKey"],
          "Resource": "*"
        },
        {
          "Sid": "Keeper",
          "Effect": "Allow",
          "Principal": { "AWS": "arn:aws:iam::111122223333:root" },
          "Condition": {
            "ArnEquals": {
              "aws:PrincipalArn": ["arn:aws:iam::111122223333:role/signerd-keeper", "arn:aws:iam::111122223333:root"]
            }
          },
          "Action": [
            "kms:DescribeKey", "kms:GetKeyPolicy", "kms:PutKeyPolicy", "kms:EnableKey", "kms:DisableKey",
            "kms:ScheduleKeyDeletion", "kms:CancelKeyDeletion"
          ],
          "Resource": "*"
        }
      ]
    }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: signerd
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app: signerd, role: signer }
  template:
    metadata:
      labels: { app: signerd, role: signer }
    spec:
      serviceAccountName: signerd
      enableServiceLinks: false
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        runAsUser: 20001
        runAsGroup: 20001
        fsGroup: 20002
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: signerd, role: signer }
      initContainers:
        - name: init
          image: registry.example/signerd:0.3.0
          args: [init, --from, /etc/signerd, --wait]
          securityContext: &confined
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts: &mounts
            - { name: settings, mountPath: /etc/signerd, readOnly: true }
            - { name: data, mountPath: /var/lib/signerd }
      containers:
        - name: signer
          image: registry.example/signerd:0.3.0
          args: [serve]
          ports:
            - { name: agents, containerPort: 7402 }
            - { name: metrics, containerPort: 7404 }
          startupProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            periodSeconds: 2
            timeoutSeconds: 2
            # An unready replica sends its agents away, and they must not be led back to it.
            failureThreshold: 1
          lifecycle:
            # The Service goes on sending connections to a deleted pod until every node has heard of it.
            preStop:
              exec: { command: [sleep, "10"] }
          resources:
            requests: { cpu: 500m, memory: 512Mi }
            limits: { memory: 1Gi }
          securityContext: *confined
          volumeMounts: *mounts
      volumes:
        - name: settings
          projected:
            defaultMode: 288 # 0440
            sources:
              - configMap: { name: signerd }
              - secret: { name: signerd }
        - { name: data, emptyDir: {} }
---
apiVersion: batch/v1
kind: Job
metadata:
  name: signerd-apply
spec:
  # It is removed soon after it ends, so that the next `kubectl apply` runs it again.
  ttlSecondsAfterFinished: 60
  template:
    metadata:
      labels: { app: signerd, role: apply }
    spec:
      serviceAccountName: signerd
      enableServiceLinks: false
      restartPolicy: Never
      securityContext:
        runAsNonRoot: true
        runAsUser: 20001
        runAsGroup: 20001
        fsGroup: 20002
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: apply
          image: registry.example/signerd:0.3.0
          args: [init, --from, /etc/signerd, --wait, --apply]
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: settings, mountPath: /etc/signerd, readOnly: true }
            - { name: data, mountPath: /var/lib/signerd }
      volumes:
        - name: settings
          projected:
            defaultMode: 288 # 0440
            sources:
              - configMap: { name: signerd }
              - secret: { name: signerd }
        - { name: data, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata:
  name: signerd
spec:
  selector: { app: signerd, role: signer }
  ports:
    - { name: agents, port: 7402, targetPort: agents }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: signerd
spec:
  minAvailable: 1
  # In an outage of the database no replica is ready, which must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app: signerd, role: signer }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: signerd
spec:
  podSelector:
    matchLabels: { app: signerd }
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector: {}
          podSelector:
            matchLabels: { signerd-agent: "true" }
      ports: [{ port: 7402 }]
    - from:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: monitoring }
      ports: [{ port: 7404 }]
  egress:
    # DNS, PostgreSQL, and HTTPS for KMS, STS and chain nodes. Narrow each with `to`.
    - ports: [{ port: 53, protocol: UDP }, { port: 53 }, { port: 5432 }, { port: 443 }]
