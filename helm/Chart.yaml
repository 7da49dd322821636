apiVersion: v2
name: k8s-rightsizer
description: Applies CPU and memory recommendations as a Job, and rolls back the ones that fail
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
