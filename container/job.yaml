# One suite as a Kubernetes Job, at the full level. docs/containers.md explains the settings.
#
# Before `kubectl apply`: set `image` and the model, put the suite in suite/ on a claim named
# harness-data, and make a Secret named harness-keys that holds OPENAI_API_KEY.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: harness-state
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 50Gi
---
apiVersion: batch/v1
kind: Job
metadata:
  name: harness
spec:
  # A new pod recovers what the last one left, and runs only what has no verdict yet.
  backoffLimit: 3
  podReplacementPolicy: Failed
  podFailurePolicy:
    rules:
      # A missed gate, or a refusal: another try would end the same way.
      - action: FailJob
        onExitCodes: {containerName: harness, operator: In, values: [1, 2]}
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 120
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
        - name: harness
          image: registry.example.org/harness:0.1.0
          args:
            - bench
            - /data/suite
            - --model=openai/NAME
            - --strict
            - -j4
            - --out=/data/out
          envFrom:
            - secretRef: {name: harness-keys}
          # No fsGroup: it makes the state folder writable by a group, which the harness refuses.
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            # For the reduced level, remove these two keys and --strict.
            appArmorProfile: {type: Unconfined}
            capabilities: {add: [SYS_ADMIN, NET_ADMIN]}
          # Each run's memory_mb is only an rlimit here, so this is the bound on all together.
          resources:
            requests: {cpu: "4", memory: 18Gi}
            limits: {memory: 18Gi}
          volumeMounts:
            - {name: state, mountPath: /var/lib/harness}
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: state
          persistentVolumeClaim: {claimName: harness-state}
        - name: data
          persistentVolumeClaim: {claimName: harness-data}
        - name: tmp
          emptyDir: {}
