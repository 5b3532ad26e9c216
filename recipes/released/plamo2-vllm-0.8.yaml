format: 2
family: plamo2
layout: vllm-0.8
replaces: "97567d7935256c839df709b1a709b51e"
