# The Python API. Editors and mypy read this file, and so does `__init__.py`, to import each name on its first use.
from unprior.answering.runs import Answer as Answer
from unprior.answering.runs import Run as Run
from unprior.answering.runs import load_run as load_run
from unprior.api.datasets import QuestionDataset as QuestionDataset
from unprior.api.datasets import ddg_loss as ddg_loss
from unprior.api.datasets import open_dataset as open_dataset
from unprior.api.paraphrasing import objections as objections
from unprior.api.paraphrasing import paraphrase as paraphrase
from unprior.api.pipeline import augment as augment
from unprior.api.pipeline import evaluate as evaluate
from unprior.api.pipeline import train as train
from unprior.api.scoring import score as score
from unprior.auditing.subjects import audit as audit
from unprior.augment.columns import ColumnStage as ColumnStage
from unprior.augment.samples.stage import SampleStage as SampleStage
from unprior.augment.samples.table import Sample as Sample
from unprior.store.card import Sizes as Sizes
from unprior.train.batches import Batch as Batch
from unprior.train.batches import Images as Images
from unprior.train.batches import Texts as Texts
from unprior.train.methods.base import Method as Method
from unprior.train.methods.settings import MethodSettings as MethodSettings
from unprior.train.models.base import Losses as Losses
from unprior.train.models.base import Model as Model
from unprior.train.models.base import Output as Output
from unprior.train.models.encoders import RecurrentEncoder as RecurrentEncoder
from unprior.train.models.settings import ModelSettings as ModelSettings
from unprior.userio.errors import UserError as UserError
from unprior.userio.settings import FilePath as FilePath
from unprior.userio.settings import FilePaths as FilePaths
from unprior.userio.settings import FolderPath as FolderPath
from unprior.userio.settings import ModelName as ModelName
from unprior.userio.settings import StageSettings as StageSettings

__version__: str
