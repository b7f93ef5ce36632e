"""Reading the plugin's explanations. tests/rapids has the plugin itself."""

from preproc.explain_gpu import Explanation, Verdicts

EXPLANATION = """\
*Exec <SortExec> will run on GPU
  *Expression <SortOrder> line#1 ASC NULLS FIRST will run on GPU
  !Exec <ProjectExec> cannot run on GPU because not all expressions can be replaced
    @Expression <Alias> RLIKE(line#1, a
b) AS clean#2 could run on GPU
      !Expression <RLike> RLIKE(line#1, a
b) cannot run on GPU because of its pattern
    #Exec <ShuffleExchangeExec> could run on GPU but is going to be removed because it is redundant
      *Exec <FilterExec> will run on GPU
        ^Expression <Like> line#1 LIKE a will run via CPU bridge because it is disabled
"""


def test_every_way_to_leave_the_gpu_is_reported_with_its_reason():
    assert Explanation({"read": Verdicts.of(EXPLANATION)}, []).describe().splitlines() == [
        "read",
        "  GPU: Filter, Sort",
        "  CPU: Project: not all expressions can be replaced",
        "  CPU: RLike: of its pattern",
        "  CPU: Like: it is disabled",
        "vocabulary, shuffle and write",
        "  CPU, by design",
    ]
