"""The decoding algorithms written plainly from their papers: no cache, no batching, nothing from penwright."""

import torch


class Plain:
    """One prompt on a stock model. Every call reads the whole text again."""

    def __init__(self, model, prompt, ends):
        self.model, self.prompt, self.ends = model, list(prompt), set(ends)

    @torch.no_grad()
    def __call__(self, generated):
        """The next token's log-probabilities, and the final hidden states of the text."""
        options = {"output_hidden_states": True, "use_cache": False}
        if self.model.config.is_encoder_decoder:
            target = torch.tensor([[self.model.config.decoder_start_token_id, *generated]])
            source = torch.tensor([self.prompt])
            output = self.model(source, torch.ones_like(source), decoder_input_ids=target, **options)
            states = output.decoder_hidden_states[-1]
        else:
            output = self.model(torch.tensor([self.prompt + list(generated)]), **options)
            states = output.hidden_states[-1]
        return output.logits[0, -1].double().log_softmax(-1), states[0].double()

    def is_over(self, generated, limit):
        return len(generated) == limit or (bool(generated) and generated[-1] in self.ends)

    def logprobs(self, generated):
        return [self(generated[:index])[0][token].item() for index, token in enumerate(generated)]


def greedy(plain, limit, no_repeat=None):
    generated = []
    while not plain.is_over(generated, limit):
        log_probs, _ = plain(generated)
        if no_repeat:
            start = (
                [plain.model.config.decoder_start_token_id] if plain.model.config.is_encoder_decoder else plain.prompt
            )
            text = start + generated
            for index in range(len(text) - no_repeat + 1):
                if text[index : index + no_repeat - 1] == text[len(text) - no_repeat + 1 :]:
                    log_probs[text[index + no_repeat - 1]] = -torch.inf
        generated.append(int(log_probs.argmax()))
    return generated


def contrastive(plain, limit, k, alpha):
    generated = []
    while not plain.is_over(generated, limit):
        log_probs, _ = plain(generated)

        def score(token, log_probs=log_probs):
            _, states = plain([*generated, token])
            penalty = torch.cosine_similarity(states[-1:], states[:-1]).max()
            return (1 - alpha) * log_probs[token].exp() - alpha * penalty

        generated.append(max(log_probs.topk(k).indices.tolist(), key=score))
    return generated


def beam(plain, limit, width, length_penalty=1.0, groups=1, penalty=0.0):
    """Finished hypotheses as (score, tokens), best first. A group stops when its best beam could not now join them."""
    size = width // groups
    beams, finished = [[(0.0, [])] for _ in range(groups)], [[] for _ in range(groups)]
    for length in range(1, limit + 1):
        taken = []
        for group in range(groups):
            candidates = []
            for total, generated in beams[group]:
                log_probs = plain(generated)[0].tolist()
                candidates += [
                    (total + log_prob - penalty * taken.count(token), [*generated, token])
                    for token, log_prob in enumerate(log_probs)
                ]
            candidates.sort(reverse=True)
            over = [(total, tokens) for total, tokens in candidates[:size] if plain.is_over(tokens, limit)]
            finished[group] += [(total / length**length_penalty, tokens) for total, tokens in over]
            beams[group] = [candidate for candidate in candidates if candidate[1][-1] not in plain.ends][:size]
            taken += [tokens[-1] for _, tokens in beams[group]]
            if candidates and len(finished[group]) >= size:
                leader = (candidates if groups > 1 else beams[group])[0][0] / length**length_penalty
                if leader <= sorted(finished[group])[-size][0]:
                    beams[group] = []
    return sorted((result for results in finished for result in sorted(results, reverse=True)[:size]), reverse=True)
