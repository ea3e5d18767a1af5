# For --allocate without windows: AWS's controller writes the IP annotation, even while Berth is away,
# and Windows pods do not fail closed.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: ValidatingWebhookConfiguration, name: berth}
    patch: |-
      - {op: test, path: /webhooks/0/name, value: pod-annotations.berth.dev}
      - op: add
        path: /webhooks/0/matchConditions/-
        value:
          name: not-aws-writing-a-windows-ip
          expression: >-
            !(request.userInfo.username in ['eks:vpc-resource-controller',
            'system:serviceaccount:kube-system:vpc-resource-controller',
            'system:serviceaccount:kube-system:eks-vpc-resource-controller']) ||
            ['vpc.amazonaws.com/pod-eni', 'fargate.amazonaws.com/pod-sg', 'berth.dev/groups', 'berth.dev/hold'].exists(key,
            object.metadata.?annotations[?key] != oldObject.metadata.?annotations[?key])
      - {op: test, path: /webhooks/2/name, value: windows-pod.berth.dev}
      - {op: remove, path: /webhooks/2}
