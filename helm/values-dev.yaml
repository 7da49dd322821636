# For a shared development cluster, where one tag is pushed again and again.
image:
  pullPolicy: Always
job:
  ttlSecondsAfterFinished: 604800
