format: 2
family: step3p5
layout: vllm
replaces: "c09f79e1e2ad5c598841ab89d21fb98c"
