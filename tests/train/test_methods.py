import math

import numpy as np
import pytest
import torch
from worlds import annotated, questions_from

from unprior.eval.prior import Prior
from unprior.store.corpus import Corpus
from unprior.store.store import Store
from unprior.train.config import resolve
from unprior.train.methods.lmh import mean_targets
from unprior.train.preparation import prepare
from unprior.train.targets import VqaAnswers


def prepared(model, method):
    store = Store()
    corpus = Corpus({stage: store.open(record) for stage, record in store.dataset().stages.items()})
    training = prepare(corpus, resolve("vqa", {"hidden": 8, "model": model, "method": method, "device": "cpu"}))
    return training, training.predictor.model.eval(), training.train.batch(np.arange(3, 15), torch.device("cpu"))


def cross_entropy(logit, target):
    p = 1 / (1 + math.exp(-logit))
    return -target * math.log(p) - (1 - target) * math.log(1 - p)


@pytest.mark.parametrize("name", ["updn", "san"])
def test_lmh_equals_its_equations_worked_one_number_at_a_time(project, name):
    training, model, batch = prepared(name, "lmh")
    output, questions, answers = (
        model(batch.images, batch.questions),
        training.train.questions,
        training.predictor.card.answers,
    )
    epsilon, main, entropy = 1 / (1 + math.e), 0, 0
    for sample in range(12):
        g = math.log(1 + math.exp(training.method.gate(output.joint[sample]).item()))
        alike = questions.answer[questions.question_type == questions.question_type[sample + 3]]
        for index, answer in enumerate(answers):
            b = np.mean(alike == answer)
            t = g * math.log((b + epsilon) / (1 - b + epsilon))
            main += cross_entropy(output.logits[sample, index].item() + t, answer == questions.answer[sample + 3]) / 12
            entropy += 0.36 * cross_entropy(t, 1 / (1 + math.exp(-t))) / 12 / len(answers)
    found = {key: loss.item() for key, loss in training.method(model, batch, 1).items()}
    assert found == pytest.approx({"vqa": main, "entropy": entropy}, rel=1e-4)


def test_lmhs_prior_is_the_mean_of_the_soft_targets(tmp_path):
    class Examples:
        targets = VqaAnswers().encode(
            annotated(tmp_path, ["x"] * 8 + ["y"] * 2, ["y"] * 9 + ["rare"], ["x"]), ["x", "y"]
        )
        answers = 2

    np.testing.assert_allclose(mean_targets(Examples, np.array([0, 0, 1])), [[0.5, 0.8], [1, 0]], atol=1e-6)


@pytest.mark.parametrize("name", ["updn", "san"])
def test_ssl_adds_the_answers_probability_with_another_image_from_epoch_13(project, name):
    training, model, batch = prepared(name, "ssl")
    drawn = torch.tensor([1, 0, 2, *range(4, 12), 3])
    batch.image_ids[1] = batch.image_ids[0]
    others = type(batch.images)(*(part[drawn] for part in vars(batch.images).values()))
    p = model(others, batch.questions).logits.softmax(dim=1)
    expected = 3 * sum(p[i, batch.answer[i]] for i in range(12) if batch.image_ids[i] != batch.image_ids[drawn[i]]) / 12
    plain = training.method(model, batch, 12)
    torch.testing.assert_close(training.method(model, batch, 13, drawn), plain | {"neg": expected})


def test_the_floors_are_the_commonest_and_the_rarest_usual_answer_of_the_type(tmp_path):
    answers = ["yes"] * 70 + ["no"] * 29 + ["left"]
    prior = Prior(questions_from(tmp_path, [(0, "Is the cat up?", one) for one in answers] + [(0, "How many?", "2")]))
    asked = questions_from(tmp_path, [(0, "Is the dog down?", "x"), (0, "How many dogs?", "x"), (0, "Why?", "x")])
    asked = asked.take(asked.question.argsort())
    assert [prior.floor(name, asked) for name in ("prior", "inverted_prior")] == [
        ["2", "yes", "yes"],
        ["2", "no", "no"],
    ]
