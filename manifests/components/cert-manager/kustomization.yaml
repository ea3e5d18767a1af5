# cert-manager issues the serving certificate and writes the caBundles. Berth only reloads the files.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - certificates.yaml
patches:
  - target: {group: admissionregistration.k8s.io, kind: ".*WebhookConfiguration", name: berth}
    patch: |-
      apiVersion: admissionregistration.k8s.io/v1
      kind: EitherWebhookConfiguration
      metadata:
        name: berth
        annotations:
          cert-manager.io/inject-ca-from: berth-system/berth-serving
  - target: {kind: Deployment, name: berth}
    patch: |-
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --tls-dir=/etc/berth/tls}
  - patch: |-
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: berth
        namespace: berth-system
      spec:
        template:
          spec:
            containers:
              - name: berth
                volumeMounts:
                  - {name: tls, mountPath: /etc/berth/tls, readOnly: true}
            volumes:
              - name: tls
                secret: {secretName: berth-serving}
