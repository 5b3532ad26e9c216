format: 2
family: llama
layout: torchtitan
replaces: "afd700f9425f097353c97799efc0cc79"
