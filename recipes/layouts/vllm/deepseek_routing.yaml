# No tensor: vLLM's code for DeepSeek picks its router by keys that transformers' classes do not read.
format: 2
switches: {router_bias: '""'}
let: {biased: 'get(config, "topk_method", "") == "noaux_tc"', scores: '"sigmoid" if router_bias != "" else "softmax"'}
rules:
  - {require: '"index_topk" not in config', why: "with index_topk vLLM wants an indexer, which this model lacks"}
  - when: len(expert_layers) > 0
    rules:
      - require: biased or router_bias == ""
        why: vLLM has no place for the router's bias unless the config sets topk_method to noaux_tc
      - require: not biased or router_bias != ""
        why: with the topk_method noaux_tc vLLM wants a router's bias, which this model lacks
      - when: get(config, "scoring_func", "softmax") != scores
        warn: vLLM's logits differ unless the config sets scoring_func to {scores}, which transformers always uses
