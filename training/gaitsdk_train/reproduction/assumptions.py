"""The assumptions that a reproduction makes where the paper gives no value."""

from gaitsdk.evaluation.baselines import PCA_COMPONENTS
from gaitsdk_train.reproduction.settings import Settings
from gaitsdk_train.reproduction.trials import MIDDLE_RATIO
from gaitsdk_train.set_transformer.recipe import EnrollerRecipe


def format_assumptions(settings: Settings) -> str:
    """Return the assumptions as a Markdown list."""
    recipe = EnrollerRecipe(steps=settings.steps)
    return f"""\
- The rule behind Table 1 is inferred from its counts. The people whom the backbone never saw are split
  70 / 30 in the order of their numbers. At ratio r, (1 - r) of them are enrolled, each with r of their walks.
  Which people and which walks is not stated, so each seed draws its own.
- The positive class is "enrolled". Table 1's last two headings say otherwise, but only this reading fits
  its counts and Table 3.
- The paper's ROC-AUC and AP fit hard decisions, not scores. Both kinds are given; compare with (hard).
- Embeddings are scaled to unit length, and neighbours are found by cosine. Repeated means are kept, and
  people get their codes in order of first appearance. The probe has a learned code of its own.
- The network maps the centred input to width {recipe.width}, and has {recipe.layers} self-attention blocks of
  {recipe.heads} heads with layer normalisation. It starts from the embeddings' principal axes, with keys
  parallel to queries.
- Training is {recipe.steps} steps of AdamW on {recipe.batch} probes, with binary cross-entropy, dropout
  {recipe.dropout} and noise {recipe.noise}. Batches are balanced, and the training scenario's fraction of
  enrolled probes is added as a prior. There is one model for each ratio.
- A variable gallery is drawn anew throughout training, from 30% to 100% of the training people. Unless a
  figure varies them, galleries are variable and pairing is per identity.
- The regressions are scikit-learn's, with its default penalty, fitted to variable galleries. Distances are
  Euclidean and standardised. PCA keeps {PCA_COMPONENTS} components of the joined embeddings.
- Tables 4 and 5 and Figures 4 to 6 use ratio {MIDDLE_RATIO}, to which those tables' chance-level rows point.
- PsyMo's rank-1 takes the first normal round trip as its gallery. Data sets without a protocol of their own
  compare each walk with all other recordings."""
