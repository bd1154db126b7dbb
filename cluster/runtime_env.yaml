# For a cluster that has Ray but not ablate. Each node installs these libraries once, and the job brings our code.
#
#   ablate submit demo --runtime-env cluster/runtime_env.yaml --results s3://BUCKET/results
#
# With Ray's own command, from a clone:
#
#   pip install --no-deps --upgrade --target build/job .
#   ray job submit --runtime-env cluster/runtime_env.yaml --working-dir build/job -- \
#     python -m ablate run demo --results s3://BUCKET/results
#
# Never list `ablate` here: the package of that name on PyPI is another project.
pip:
  - boto3>=1.36
  - filelock>=3.16
  - jinja2>=3.1
  - mlflow>=3.19
  - msgspec>=0.19
  - numba>=0.68
  - numpy>=2.2
  - onnx>=1.18
  - onnxruntime>=1.32
  - onnxscript>=0.5
  - opencv-contrib-python-headless>=5.0
  - optuna>=5.1
  - pillow>=11
  - platformdirs>=4
  - psutil>=6
  - pyarrow>=20
  - pycocotools>=2.0.10
  - pydantic>=2.11
  - pyyaml>=6
  - ray[tune,default]>=2.61
  - rich>=14
  - safetensors>=0.5
  - scikit-learn>=1.6
  - scipy>=1.15
  - timm>=1.0.32
  - torch>=2.14
  - torchvision>=0.29
  - typer>=0.16
config:
  setup_timeout_seconds: 3600 # torch with CUDA is several gigabytes
env_vars:
  RAY_JOB_STOP_WAIT_TIME_S: "60" # for a stopped driver to close its runs in MLflow; Ray allows 3
