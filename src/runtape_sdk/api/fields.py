"""Shows the fields of a handle's data to type checkers and editors, as in `class Report(..., fields.Diagnosis)`.

To them each name here is the data's class, so the handle has its fields, types and docstrings. At run time the name is
`object`, and `Result.__getattr__` passes on the same attributes, apart from special methods such as `__iter__`.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from runtape_sdk.background.jobs import JobStatus as JobStatus
    from runtape_sdk.executors.sampling import SampleSet as SampleSet
    from runtape_sdk.features.ablate.results import Diagnosis as Diagnosis
    from runtape_sdk.features.audit.auditor import AuditReport as AuditReport
    from runtape_sdk.features.compare.results import Blamed as Blamed
    from runtape_sdk.features.compare.results import Compared as Compared
    from runtape_sdk.features.diff.results import DiffData as DiffData
    from runtape_sdk.features.fix.results import Grades as Grades
    from runtape_sdk.features.grep import Matches as Matches
    from runtape_sdk.features.patch.results import Findings as Findings
    from runtape_sdk.features.patch.results import Retries as Retries
    from runtape_sdk.features.repro.script import Script as Script
    from runtape_sdk.features.repro.verify import Verification as Verification
    from runtape_sdk.features.suite.results import SuiteResult as SuiteResult
    from runtape_sdk.features.triage.results import Triaged as Triaged
    from runtape_sdk.store.pruning import Pruning as Pruning
else:
    JobStatus = SampleSet = Diagnosis = AuditReport = DiffData = Grades = Matches = Compared = Blamed = object
    Findings = Retries = Script = Verification = SuiteResult = Triaged = Pruning = object
