"""GPUs as dcgm-exporter reports them. `collectors.gpus.open_gpus` is the way in."""
