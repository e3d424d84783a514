"""Probabilities from a plain transformers forward pass over what `riparian prompt` prints."""

import json
from functools import partial

import torch
import transformers


def load(name):
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()


@torch.inference_mode()
def option_probabilities(model, tokens, options, inputs_for=lambda tokens: {}):
    logits_after = {}
    probabilities = []
    for option in options:
        probability = 1.0
        for length, token in enumerate(option):
            prefix = option[:length]
            rivals = sorted({other[length] for other in options if other[:length] == prefix})
            if len(rivals) > 1:
                if tuple(prefix) not in logits_after:
                    output = model(torch.tensor([tokens + prefix]), logits_to_keep=1, **inputs_for(tokens + prefix))
                    logits_after[tuple(prefix)] = output.logits[0, -1].double()
                probability *= logits_after[tuple(prefix)][rivals].softmax(0)[rivals.index(token)].item()
        probabilities.append(probability)
    return probabilities


def probabilities_of(answer):
    return [answer["noul"], 1 - answer["noul"]] if answer["type"] == "noul" else list(answer["probabilities"].values())


def largest_difference(model, prompt_lines, decision_lines, inputs_for=lambda prompt, tokens: {}):
    decisions = {decision["id"]: decision for decision in map(json.loads, decision_lines.splitlines())}
    prompts = [json.loads(line) for line in prompt_lines.splitlines()]
    assert len(prompts) == sum(len(decision["answers"]) for decision in decisions.values()) > 0
    differences = []
    for prompt in prompts:
        ours = probabilities_of(decisions[prompt["id"]]["answers"][prompt["question"]])
        theirs = option_probabilities(
            model, prompt["tokens"], list(prompt["options"].values()), partial(inputs_for, prompt)
        )
        differences += [abs(one - other) for one, other in zip(ours, theirs, strict=True)]
    return max(differences)
