# make generate fills in the lists that the CEL variable protectedKey ranges over, from api.Kinds.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: berth
webhooks:
  # Adds the request, the finalizer and the groups. It may fail open, because checked.yaml and
  # validating.yaml refuse the pods that Berth must see.
  - name: pod.berth.dev
    admissionReviewVersions: [v1]
    clientConfig:
      service: {namespace: berth-system, name: berth, port: 443, path: /mutate-v1-pod}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [berth-system]}
    failurePolicy: Ignore
    # A later webhook may put a sidecar in front, or change the labels.
    reinvocationPolicy: IfNeeded
    sideEffects: NoneOnDryRun
    timeoutSeconds: 8

  # The API server copies a Binding's annotations to its pod. This entry refuses forged ones, and removes those
  # that only repeat the pod's. It must come before the next entry, whose annotations would look forged.
  # A match condition cannot read the pod, so in an outage the repeated annotations are refused too.
  - name: annotated-binding.berth.dev
    admissionReviewVersions: [v1]
    clientConfig:
      service: {namespace: berth-system, name: berth, port: 443, path: /mutate-v1-binding}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/binding, bindings], scope: Namespaced}
    matchConditions:
      - name: has-protected-annotation
        expression: >-
          has(object.metadata.annotations) &&
          ['vpc.amazonaws.com/pod-eni', 'vpc.amazonaws.com/PrivateIPv4Address', 'berth.dev/address',
          'fargate.amazonaws.com/pod-sg', 'berth.dev/groups', 'berth.dev/hold',
          'berth.dev/since', 'berth.dev/network'].exists(protectedKey,
          protectedKey in object.metadata.annotations) ||
          object.metadata.?labels.orValue({}).exists(label, label in ['berth.dev/lane', 'berth.dev/group-set'] || label.startsWith('free.berth.dev/')) ||
          object.metadata.?annotations[?'k8s.amazonaws.com/nicConfig'].orValue('multi-nic-attachment') != 'multi-nic-attachment'
      - name: not-berth
        expression: request.userInfo.username != 'system:serviceaccount:berth-system:berth'
    failurePolicy: Fail
    reinvocationPolicy: Never
    sideEffects: NoneOnDryRun
    timeoutSeconds: 5

  # Puts the address on the Binding. A pod bound without it is served by a worker.
  - name: binding.berth.dev
    admissionReviewVersions: [v1]
    clientConfig:
      service: {namespace: berth-system, name: berth, port: 443, path: /mutate-v1-binding}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/binding, bindings], scope: Namespaced}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [berth-system]}
    failurePolicy: Ignore
    # A second call would treat the first call's annotation as forged.
    reinvocationPolicy: Never
    sideEffects: NoneOnDryRun
    timeoutSeconds: 8

  # Asks again if the entry above has added nothing, perhaps because it failed open. So it must come after that entry.
  # As shipped, it has no rules and matches nothing. Berth adds the rules, and a selector of the namespaces
  # where it is refusing a pod. Otherwise an outage would bind those pods, and they would fill the nodes.
  - name: refused-binding.berth.dev
    admissionReviewVersions: [v1]
    clientConfig:
      service: {namespace: berth-system, name: berth, port: 443, path: /mutate-v1-binding}
    matchConditions:
      - name: not-a-system-pod
        expression: "!(request.namespace in ['kube-system', 'berth-system'])"
      - name: no-protected-annotation
        expression: >-
          ['vpc.amazonaws.com/pod-eni', 'vpc.amazonaws.com/PrivateIPv4Address', 'berth.dev/address',
          'fargate.amazonaws.com/pod-sg', 'berth.dev/groups', 'berth.dev/hold',
          'berth.dev/since', 'berth.dev/network'].all(protectedKey,
          !object.metadata.?annotations[?protectedKey].hasValue())
    failurePolicy: Fail
    reinvocationPolicy: Never
    sideEffects: NoneOnDryRun
    timeoutSeconds: 8
