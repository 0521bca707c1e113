"""A stage that adds samples: each "Is there a ...?" is also asked the other way round, with the other answer.

unprior augment examples/negations.toml --data demo-data/vqa
unprior show negations --added
unprior train negations
"""

from unprior import Sample, SampleStage

OTHER = {"yes": "no", "no": "yes"}


class Negations(SampleStage):
    def samples(self):
        questions = self.corpus.questions
        for row in self.corpus.rows("train"):
            text, answer = questions.question[row], questions.answer[row]
            if text.startswith("Is there a ") and answer in OTHER:
                negated = text.replace("Is there a ", "Is there no ", 1)
                yield Sample(parent=row, question=negated, answer=OTHER[answer])
