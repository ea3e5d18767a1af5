# In a real cluster the cluster autoscaler installs this kind.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: provisioningrequests.autoscaling.x-k8s.io
spec:
  group: autoscaling.x-k8s.io
  scope: Namespaced
  names:
    kind: ProvisioningRequest
    plural: provisioningrequests
    singular: provisioningrequest
    shortNames: [provreq, provreqs]
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [provisioningClassName, podSets]
              properties:
                provisioningClassName: {type: string}
                parameters:
                  type: object
                  additionalProperties: {type: string}
                podSets:
                  type: array
                  minItems: 1
                  maxItems: 32
                  items:
                    type: object
                    required: [podTemplateRef, count]
                    properties:
                      count: {type: integer, format: int32, minimum: 1}
                      podTemplateRef:
                        type: object
                        properties:
                          name: {type: string}
            status:
              type: object
              properties:
                provisioningClassDetails:
                  type: object
                  additionalProperties: {type: string}
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, message, lastTransitionTime]
                    properties:
                      type: {type: string}
                      status: {type: string, enum: ["True", "False", "Unknown"]}
                      reason: {type: string, minLength: 1}
                      message: {type: string}
                      lastTransitionTime: {type: string, format: date-time}
                      observedGeneration: {type: integer, format: int64}
