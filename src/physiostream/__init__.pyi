from .adapters.client import Client as Client
from .adapters.client import Reading as Reading
from .adapters.client import Refusal as Refusal
from .adapters.errors import UserError as UserError
from .adapters.offline.dataframes import analyze as analyze
from .adapters.offline.dataframes import replay as replay

__version__: str
