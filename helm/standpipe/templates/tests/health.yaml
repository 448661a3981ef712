{{- $component := dict "root" . "name" "test" "values" .Values.apply -}}
apiVersion: v1
kind: Pod
metadata:
  {{- include "standpipe.metadata" $component | nindent 2 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  restartPolicy: Never
  {{- include "standpipe.podSpec" $component | nindent 2 }}
  containers:
    - {{- include "standpipe.container" $component | nindent 6 }}
      command: [python, -c]
      args:
        - |
          import sys, time, httpx
          for _ in range(60):
              try:
                  answer = httpx.get(sys.argv[1], trust_env=False)
                  print(answer.text, flush=True)
                  if answer.is_success:
                      sys.exit()
              except httpx.HTTPError as error:
                  print(f"The gateway does not answer: {error}", flush=True)
              time.sleep(2)
          sys.exit(1)
        - http://{{ include "standpipe.name" . }}-gateway:{{ .Values.gateway.service.port }}/health
