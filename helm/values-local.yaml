# For the test cluster, kind or minikube, into which the image is loaded.
image:
  pullPolicy: Never
resources:
  requests: {cpu: 10m, memory: 64Mi}
