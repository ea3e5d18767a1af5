# ../default, with certificates from cert-manager in place of Berth's own CA.
# For another mode, add the same component to that overlay.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../default
components:
  - ../components/cert-manager
