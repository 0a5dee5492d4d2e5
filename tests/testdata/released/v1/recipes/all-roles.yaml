# Every role, and the schemes that no other recipe here names.
rules:
  - {role: shared-experts, scheme: fp8-tensor}
  - {role: experts, scheme: mxfp4}
  - {role: attention, scheme: fp8-dynamic}
  - {role: mlp, scheme: fp8-block}
  - {role: projections, scheme: bf16}
  - {match: lm_head, scheme: source}
