# PIPELINE DEFINITION
# Name: reviews
# Description: Retrain a text model, and promote it if it beats the one in production.
# Inputs:
#    config: str [Default: '{"name": "reviews", "data": {"train": "s3://acme/reviews/"}}']
#    force: bool [Default: False]
#    overrides: str [Default: '']
components:
  comp-condition-2:
    dag:
      tasks:
        evaluate:
          cachingOptions: {}
          componentRef:
            name: comp-evaluate
          dependentTasks:
          - select
          inputs:
            parameters:
              job:
                taskOutputParameter:
                  outputParameterKey: Output
                  producerTask: select
          taskInfo:
            name: evaluate
        for-loop-3:
          componentRef:
            name: comp-for-loop-3
          dependentTasks:
          - tokenize
          inputs:
            parameters:
              pipelinechannel--snapshot-Output:
                componentInputParameter: pipelinechannel--snapshot-Output
              pipelinechannel--tokenize-Output:
                taskOutputParameter:
                  outputParameterKey: Output
                  producerTask: tokenize
          iteratorPolicy:
            parallelismLimit: 1
          parameterIterator:
            itemInput: pipelinechannel--tokenize-Output-loop-item
            items:
              inputParameter: pipelinechannel--tokenize-Output
          taskInfo:
            name: trials
        promote:
          cachingOptions: {}
          componentRef:
            name: comp-promote
          dependentTasks:
          - evaluate
          inputs:
            parameters:
              job:
                taskOutputParameter:
                  outputParameterKey: Output
                  producerTask: evaluate
          taskInfo:
            name: promote
        select:
          cachingOptions: {}
          componentRef:
            name: comp-select
          dependentTasks:
          - for-loop-3
          inputs:
            parameters:
              trials:
                taskOutputParameter:
                  outputParameterKey: pipelinechannel--train-Output
                  producerTask: for-loop-3
          taskInfo:
            name: select
        tokenize:
          cachingOptions: {}
          componentRef:
            name: comp-tokenize
          inputs:
            parameters:
              job:
                componentInputParameter: pipelinechannel--snapshot-Output
          taskInfo:
            name: tokenize
    inputDefinitions:
      parameters:
        pipelinechannel--snapshot-Output:
          parameterType: STRING
  comp-evaluate:
    executorLabel: exec-evaluate
    inputDefinitions:
      parameters:
        job:
          description: The output of select.
          parameterType: STRING
    outputDefinitions:
      artifacts:
        classification:
          artifactType:
            schemaTitle: system.ClassificationMetrics
            schemaVersion: 0.0.1
        metrics:
          artifactType:
            schemaTitle: system.Metrics
            schemaVersion: 0.0.1
      parameters:
        Output:
          parameterType: STRING
  comp-exit-handler-1:
    dag:
      tasks:
        condition-2:
          componentRef:
            name: comp-condition-2
          dependentTasks:
          - snapshot
          inputs:
            parameters:
              pipelinechannel--snapshot-Output:
                taskOutputParameter:
                  outputParameterKey: Output
                  producerTask: snapshot
          taskInfo:
            name: changed
          triggerPolicy:
            condition: inputs.parameter_values['pipelinechannel--snapshot-Output']
              != 'unchanged'
        snapshot:
          cachingOptions: {}
          componentRef:
            name: comp-snapshot
          inputs:
            parameters:
              config:
                componentInputParameter: pipelinechannel--config
              force:
                componentInputParameter: pipelinechannel--force
              job_id:
                runtimeValue:
                  constant: '{{$.pipeline_job_uuid}}'
              overrides:
                componentInputParameter: pipelinechannel--overrides
          taskInfo:
            name: snapshot
    inputDefinitions:
      parameters:
        pipelinechannel--config:
          parameterType: STRING
        pipelinechannel--force:
          parameterType: BOOLEAN
        pipelinechannel--overrides:
          parameterType: STRING
  comp-finish:
    executorLabel: exec-finish
    inputDefinitions:
      parameters:
        job_id:
          description: The job_id that snapshot got.
          parameterType: STRING
        status:
          isOptional: true
          parameterType: TASK_FINAL_STATUS
  comp-for-loop-3:
    dag:
      outputs:
        parameters:
          pipelinechannel--train-Output:
            valueFromParameter:
              outputParameterKey: Output
              producerSubtask: train
      tasks:
        train:
          cachingOptions: {}
          componentRef:
            name: comp-train
          inputs:
            parameters:
              trial:
                componentInputParameter: pipelinechannel--tokenize-Output-loop-item
          taskInfo:
            name: train
    inputDefinitions:
      parameters:
        pipelinechannel--snapshot-Output:
          parameterType: STRING
        pipelinechannel--tokenize-Output:
          parameterType: LIST
        pipelinechannel--tokenize-Output-loop-item:
          parameterType: STRING
    outputDefinitions:
      parameters:
        pipelinechannel--train-Output:
          parameterType: LIST
  comp-promote:
    executorLabel: exec-promote
    inputDefinitions:
      parameters:
        job:
          description: The output of evaluate.
          parameterType: STRING
    outputDefinitions:
      artifacts:
        report:
          artifactType:
            schemaTitle: system.HTML
            schemaVersion: 0.0.1
      parameters:
        Output:
          parameterType: STRING
  comp-select:
    executorLabel: exec-select
    inputDefinitions:
      parameters:
        trials:
          description: The collected outputs of train.
          parameterType: LIST
    outputDefinitions:
      parameters:
        Output:
          parameterType: STRING
  comp-snapshot:
    executorLabel: exec-snapshot
    inputDefinitions:
      parameters:
        config:
          description: A textmill config, as JSON or YAML.
          parameterType: STRING
        force:
          defaultValue: false
          description: Train afresh, even if nothing has changed.
          isOptional: true
          parameterType: BOOLEAN
        job_id:
          description: 'Unique to this pipeline run: dsl.PIPELINE_JOB_ID_PLACEHOLDER.'
          parameterType: STRING
        overrides:
          defaultValue: ''
          description: 'Config keys to replace, as JSON or YAML, such as {train.epochs:
            2}.'
          isOptional: true
          parameterType: STRING
    outputDefinitions:
      parameters:
        Output:
          parameterType: STRING
  comp-tokenize:
    executorLabel: exec-tokenize
    inputDefinitions:
      parameters:
        job:
          description: The output of snapshot.
          parameterType: STRING
    outputDefinitions:
      parameters:
        Output:
          parameterType: LIST
  comp-train:
    executorLabel: exec-train
    inputDefinitions:
      parameters:
        trial:
          description: One item of tokenize's output.
          parameterType: STRING
    outputDefinitions:
      parameters:
        Output:
          parameterType: STRING
deploymentSpec:
  executors:
    exec-evaluate:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - evaluate
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef evaluate(job: str, metrics: Output[Metrics], classification:\
          \ Output[ClassificationMetrics]) -> str:\n    \"\"\"Score the selected model\
          \ and the champion on the test rows. Returns the job.\n\n    Args:\n   \
          \     job: The output of select.\n    \"\"\"\n    from textmill.components.evaluate\
          \ import run\n\n    return run(job, metrics, classification, interface=1)\n\
          \n"
        env:
        - name: TEXTMILL_STORE
          value: s3://acme/textmill
        - name: MLFLOW_TRACKING_URI
          value: http://mlflow.ml:5000
        image: textmill:0.1.0
        resources:
          cpuLimit: 2.0
          cpuRequest: 2.0
          memoryLimit: 6.442450944
          memoryRequest: 6.442450944
          resourceCpuLimit: '2'
          resourceCpuRequest: '2'
          resourceMemoryLimit: 6Gi
          resourceMemoryRequest: 6Gi
    exec-finish:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - finish
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef finish(job_id: str, status: PipelineTaskFinalStatus) -> None:\n\
          \    \"\"\"Close the MLflow run as finished, failed or killed. Fails if\
          \ the job has no result.\n\n    Args:\n        job_id: The job_id that snapshot\
          \ got.\n    \"\"\"\n    from textmill.components.finish import run\n\n \
          \   run(job_id, cancelled=status.state.upper().startswith(\"CANCEL\"), interface=1)\n\
          \n"
        env:
        - name: TEXTMILL_STORE
          value: s3://acme/textmill
        - name: MLFLOW_TRACKING_URI
          value: http://mlflow.ml:5000
        image: textmill:0.1.0
        resources:
          cpuLimit: 0.5
          cpuRequest: 0.5
          memoryLimit: 1.073741824
          memoryRequest: 1.073741824
          resourceCpuLimit: 500m
          resourceCpuRequest: 500m
          resourceMemoryLimit: 1Gi
          resourceMemoryRequest: 1Gi
    exec-promote:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - promote
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef promote(job: str, report: Output[HTML]) -> str:\n    \"\"\"Register\
          \ the model and promote it if it beats the champion. Returns what `textmill\
          \ run --json` prints.\n\n    Args:\n        job: The output of evaluate.\n\
          \    \"\"\"\n    from textmill.components.promote import run\n\n    return\
          \ run(job, report, interface=1)\n\n"
        env:
        - name: TEXTMILL_STORE
          value: s3://acme/textmill
        - name: MLFLOW_TRACKING_URI
          value: http://mlflow.ml:5000
        image: textmill:0.1.0
        resources:
          cpuLimit: 1.0
          cpuRequest: 1.0
          memoryLimit: 4.294967296
          memoryRequest: 4.294967296
          resourceCpuLimit: '1'
          resourceCpuRequest: '1'
          resourceMemoryLimit: 4Gi
          resourceMemoryRequest: 4Gi
    exec-select:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - select
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef select(trials: list[str]) -> str:\n    \"\"\"Pick the best checkpoint\
          \ by select.metric, and fit its temperature and threshold. Returns the job.\n\
          \n    Args:\n        trials: The collected outputs of train.\n    \"\"\"\
          \n    from textmill.components.select import run\n\n    return run(trials,\
          \ interface=1)\n\n"
        env:
        - name: TEXTMILL_STORE
          value: s3://acme/textmill
        - name: MLFLOW_TRACKING_URI
          value: http://mlflow.ml:5000
        image: textmill:0.1.0
        resources:
          cpuLimit: 1.0
          cpuRequest: 1.0
          memoryLimit: 4.294967296
          memoryRequest: 4.294967296
          resourceCpuLimit: '1'
          resourceCpuRequest: '1'
          resourceMemoryLimit: 4Gi
          resourceMemoryRequest: 4Gi
    exec-snapshot:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - snapshot
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef snapshot(config: str, job_id: str, overrides: str = \"\", force:\
          \ bool = False) -> str:\n    \"\"\"Snapshot the data. Returns the job, or\
          \ \"unchanged\" if there is nothing to train.\n\n    Args:\n        config:\
          \ A textmill config, as JSON or YAML.\n        job_id: Unique to this pipeline\
          \ run: dsl.PIPELINE_JOB_ID_PLACEHOLDER.\n        overrides: Config keys\
          \ to replace, as JSON or YAML, such as {train.epochs: 2}.\n        force:\
          \ Train afresh, even if nothing has changed.\n    \"\"\"\n    from textmill.components.snapshot\
          \ import run\n\n    return run(config, job_id, overrides, force, interface=1)\n\
          \n"
        env:
        - name: TEXTMILL_STORE
          value: s3://acme/textmill
        - name: MLFLOW_TRACKING_URI
          value: http://mlflow.ml:5000
        image: textmill:0.1.0
        resources:
          cpuLimit: 1.0
          cpuRequest: 1.0
          memoryLimit: 4.294967296
          memoryRequest: 4.294967296
          resourceCpuLimit: '1'
          resourceCpuRequest: '1'
          resourceMemoryLimit: 4Gi
          resourceMemoryRequest: 4Gi
    exec-tokenize:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - tokenize
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef tokenize(job: str) -> list[str]:\n    \"\"\"Tokenize the snapshot,\
          \ or find it in the cache. Returns the trials to train.\n\n    Args:\n \
          \       job: The output of snapshot.\n    \"\"\"\n    from textmill.components.tokenize\
          \ import run\n\n    return run(job, interface=1)\n\n"
        env:
        - name: TEXTMILL_STORE
          value: s3://acme/textmill
        - name: MLFLOW_TRACKING_URI
          value: http://mlflow.ml:5000
        image: textmill:0.1.0
        resources:
          cpuLimit: 2.0
          cpuRequest: 2.0
          memoryLimit: 4.294967296
          memoryRequest: 4.294967296
          resourceCpuLimit: '2'
          resourceCpuRequest: '2'
          resourceMemoryLimit: 4Gi
          resourceMemoryRequest: 4Gi
    exec-train:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - train
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef train(trial: str) -> str:\n    \"\"\"Train one trial, and keep\
          \ its best checkpoint in the store.\n\n    Args:\n        trial: One item\
          \ of tokenize's output.\n    \"\"\"\n    from textmill.components.train\
          \ import run\n\n    return run(trial, interface=1)\n\n"
        env:
        - name: TEXTMILL_STORE
          value: s3://acme/textmill
        - name: MLFLOW_TRACKING_URI
          value: http://mlflow.ml:5000
        - name: TEXTMILL_TRAIN_JOB
          value: '{"runtime":"torch-distributed","image":"textmill:0.1.0-cuda","nodes":2,"gpus":4,"gpu_resource":"nvidia.com/gpu","resources":{"cpu":"3","memory":"12Gi"},"shared_memory":"2Gi","node_selector":{"pool":"a100"},"tolerations":[],"service_account":null,"image_pull_secrets":[],"environment":{"TEXTMILL_STORE":"s3://acme/textmill","MLFLOW_TRACKING_URI":"http://mlflow.ml:5000"},"secrets":[{"name":"AWS_ACCESS_KEY_ID","secret":"textmill-s3","optional":false},{"name":"AWS_SECRET_ACCESS_KEY","secret":"textmill-s3","optional":false}]}'
        image: textmill:0.1.0
        resources:
          cpuLimit: 0.5
          cpuRequest: 0.5
          memoryLimit: 1.073741824
          memoryRequest: 1.073741824
          resourceCpuLimit: 500m
          resourceCpuRequest: 500m
          resourceMemoryLimit: 1Gi
          resourceMemoryRequest: 1Gi
pipelineInfo:
  description: Retrain a text model, and promote it if it beats the one in production.
  name: reviews
root:
  dag:
    tasks:
      exit-handler-1:
        componentRef:
          name: comp-exit-handler-1
        inputs:
          parameters:
            pipelinechannel--config:
              componentInputParameter: config
            pipelinechannel--force:
              componentInputParameter: force
            pipelinechannel--overrides:
              componentInputParameter: overrides
        taskInfo:
          name: exit-handler-1
      finish:
        cachingOptions: {}
        componentRef:
          name: comp-finish
        dependentTasks:
        - exit-handler-1
        inputs:
          parameters:
            job_id:
              runtimeValue:
                constant: '{{$.pipeline_job_uuid}}'
            status:
              taskFinalStatus:
                producerTask: exit-handler-1
        taskInfo:
          name: finish
        triggerPolicy:
          strategy: ALL_UPSTREAM_TASKS_COMPLETED
  inputDefinitions:
    parameters:
      config:
        defaultValue: '{"name": "reviews", "data": {"train": "s3://acme/reviews/"}}'
        description: The textmill config, as JSON or YAML.
        isOptional: true
        parameterType: STRING
      force:
        defaultValue: false
        description: Train afresh, even if nothing has changed.
        isOptional: true
        parameterType: BOOLEAN
      overrides:
        defaultValue: ''
        description: 'Config keys to replace, such as {train.epochs: 2}.'
        isOptional: true
        parameterType: STRING
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
---
platforms:
  kubernetes:
    deploymentSpec:
      executors:
        exec-evaluate:
          secretAsEnv:
          - keyToEnv:
            - envVar: AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            optional: false
            secretName: textmill-s3
            secretNameParameter:
              runtimeValue:
                constant: textmill-s3
          - keyToEnv:
            - envVar: AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            optional: false
            secretName: textmill-s3
            secretNameParameter:
              runtimeValue:
                constant: textmill-s3
        exec-finish:
          secretAsEnv:
          - keyToEnv:
            - envVar: AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            optional: false
            secretName: textmill-s3
            secretNameParameter:
              runtimeValue:
                constant: textmill-s3
          - keyToEnv:
            - envVar: AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            optional: false
            secretName: textmill-s3
            secretNameParameter:
              runtimeValue:
                constant: textmill-s3
          - keyToEnv:
            - envVar: TEXTMILL_WEBHOOK_URL
              secretKey: TEXTMILL_WEBHOOK_URL
            optional: true
            secretName: textmill-webhook
            secretNameParameter:
              runtimeValue:
                constant: textmill-webhook
        exec-promote:
          secretAsEnv:
          - keyToEnv:
            - envVar: AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            optional: false
            secretName: textmill-s3
            secretNameParameter:
              runtimeValue:
                constant: textmill-s3
          - keyToEnv:
            - envVar: AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            optional: false
            secretName: textmill-s3
            secretNameParameter:
              runtimeValue:
                constant: textmill-s3
        exec-select:
          secretAsEnv:
          - keyToEnv:
            - envVar: AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            optional: false
            secretName: textmill-s3
            secretNameParameter:
              runtimeValue:
                constant: textmill-s3
          - keyToEnv:
            - envVar: AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            optional: false
            secretName: textmill-s3
            secretNameParameter:
              runtimeValue:
                constant: textmill-s3
        exec-snapshot:
          secretAsEnv:
          - keyToEnv:
            - envVar: AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            optional: false
            secretName: textmill-s3
            secretNameParameter:
              runtimeValue:
                constant: textmill-s3
          - keyToEnv:
            - envVar: AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            optional: false
            secretName: textmill-s3
            secretNameParameter:
              runtimeValue:
                constant: textmill-s3
        exec-tokenize:
          secretAsEnv:
          - keyToEnv:
            - envVar: AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            optional: false
            secretName: textmill-s3
            secretNameParameter:
              runtimeValue:
                constant: textmill-s3
          - keyToEnv:
            - envVar: AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            optional: false
            secretName: textmill-s3
            secretNameParameter:
              runtimeValue:
                constant: textmill-s3
        exec-train:
          secretAsEnv:
          - keyToEnv:
            - envVar: AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            optional: false
            secretName: textmill-s3
            secretNameParameter:
              runtimeValue:
                constant: textmill-s3
          - keyToEnv:
            - envVar: AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            optional: false
            secretName: textmill-s3
            secretNameParameter:
              runtimeValue:
                constant: textmill-s3
