"""For tests whose expected value is something that only newer releases of transformers do."""

import pytest
import transformers
from packaging.version import Version

as_of_5_27 = pytest.mark.skipif(Version(transformers.__version__) < Version("5.27"), reason="needs transformers 5.27")
