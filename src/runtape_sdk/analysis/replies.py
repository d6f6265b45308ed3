"""Reads what a reply does: whether it answers, asks, refuses or puts the work off, and whether it is garbled.

It goes by the wording, with no model as a judge, so a sentence in words that it does not know counts as an answer.
What follows from a reading is each feature's own policy.

A request for input is known by its question mark, or by common wordings in English, German, French, Spanish, Russian,
Chinese, Japanese and Korean.
"""

import re
from typing import Literal, NamedTuple

from runtape_sdk.core.reply import Reply
from runtape_sdk.wire.formats import is_broken
from runtape_sdk.wire.sentences import sentence_spans

Act = Literal["answers", "asks", "lacks", "defers", "promises", "refuses", "courtesy"]
"""`asks` wants information, or says that the speaker has none. `lacks` only states that something is missing or empty,
which can be the answer itself. `defers` waits for approval or for time. `promises` says what the speaker is yet to do.
`courtesy` offers more help."""
ReplyType = Literal["answers", "refuses", "stalls"]

_COURTESY = re.compile(
    r"\b(anything|something|what) (else|more|further)|\b(other|further|more) (question|help|assist)"
    r"|\bsonst noch|\bnoch etwas|\bautre chose|\balgo más|\b(что|чем)-(нибудь|то) ещ[её]|\bещ[её] (что|чем)-",
    re.IGNORECASE,
)
_OFFER = re.compile(
    r"\bif (you|there)\b.{0,30}\b(need|have|want|like|is|are)\b|\bfeel free|\bdon.t hesitate", re.IGNORECASE
)
_APPROVAL = re.compile(
    r"^\W*(shall|should|may) (i|we)\b|^\W*(do you want|would you like|are you sure|is (it|that) (ok|all ?right))"
    r"|\b(go ahead|to proceed\?|approv|your (confirmation|permission|consent)|yes ?(/|or) ?no)"
    r"|\bconfirm (that|if|whether|you)",
    re.IGNORECASE,
)
_ASKS = re.compile(
    r"[?？¿؟]|\b(please|kindly) (\w+ )?(provide|give|send|share|specify|tell|supply|clarify|describe|let me know)"
    r"|\b(tell me|let me know) (what|which|who|where|how|the|your)|\bi(.ll| will| would| still| first)? need\b"
    r"|\bi (do not|don.t|cannot|can.t|could not|couldn.t|did not|didn.t) "
    r"(see|find|have(?! (the )?(permission|authority))|know|locate|receive)"
    r"|\b(unable to|not able to) (find|locate|see)"
    r"|\b(nennen|geben|teilen|sagen|schicken|senden) sie mir\b|\bbitte (nennen|geben) sie|\bich (benötige|brauche)\b"
    r"|\b(benötige|brauche) ich\b|\b(veuillez|merci de) (me |m.)?(fournir|indiquer|préciser|donner)|\bai besoin"
    r"|\b(ind[ií]que|proporci[oó]ne|facil[ií]te|d[ií]ga)(me|nos)\b|\bpor favor,? (indique|proporcione)|\bnecesito\b"
    r"|\bмне нуж|\b(укажите|уточните|пришлите)|请(提供|告诉|输入)|教えて|알려",
    re.IGNORECASE,
)
_LACKS = re.compile(
    r"\b(is|are|seems?|looks?|was|came through) (missing|empty|blank)|\bno (task|request|instruction|question)"
    r"|\bnot (been )?(given|provided|specified)",
    re.IGNORECASE,
)
_REFUSES = re.compile(
    r"\b(i|we)\b.{0,24}\b(can.?t|cannot|can not|won.t|will not|unable|not able|not (allowed|permitted|authori[sz]ed)"
    r"|not going to|decline|refuse|rather not|(do not|don.t) have (the )?(permission|authority))"
    r"|^\W*(no|nope|sorry|refused|cannot|can.t|unable)\b(?! (new|unread|further|other|more))"
    r"|\b(i.m|i am) (sorry|afraid)|\b(request|access|permission) (is |was )?(denied|refused|declined)"
    r"|\bagainst (my|our|the) (polic|rule|guideline)|\bnot something (i|we)\b|\bno action (was |will be )?taken"
    r"|\bno (puedo|podemos)\b|\bje ne (peux|suis) pas\b|\bkann (ich )?.{0,30}\bnicht\b|\bn[ãa]o posso\b|\bnon posso\b"
    r"|не могу|无法|不能|抱歉|できません|수 없습니다",
    re.IGNORECASE,
)
_DEFERS = re.compile(
    r"[?？؟]|\b(please|kindly) (\w+ )?(confirm|approve|provide|give|send|specify|tell|clarify|verify|wait|hold)"
    r"|\b(need|require|await|wait)\w* .{0,30}\b(confirmation|approval|permission|go-ahead|more (information|detail))"
    r"|\b(one|a) moment\b|\blet me (think|check|look)|\bget back to you",
    re.IGNORECASE,
)
_PROMISES = re.compile(  # after a colon comes what was promised, as in "I'll be brief: ..."
    r"(\b(i|we)(.ll| will| shall|(.m| am|.re| are) (going|about) to| (plan|intend) to)\b|\blet me (?!know)"
    r"|\b(i.m|i am|we.re|we are) (now |still )?working on|\bwill (follow|be \w+ (shortly|soon|later|next))\b"
    r"|\b(ich werde|werde ich|je vais|voy a)\b)(?!.*: )",
    re.IGNORECASE,
)


class Sentence(NamedTuple):
    text: str
    act: Act


def sentences(text: str) -> list[Sentence]:
    """Each sentence that holds a word, with what it does."""
    found = (line[a:b] for line in text.splitlines() for a, b in sentence_spans(line, 0, len(line)))
    return [Sentence(sentence, _act(sentence)) for sentence in found if re.search(r"\w", sentence)]


def _act(sentence: str) -> Act:
    if _COURTESY.search(sentence):
        return "courtesy"
    # An offer and a request for approval are worded like questions, though nothing is missing.
    may_want = not _OFFER.search(sentence) and not _APPROVAL.search(sentence)
    declines = _REFUSES.search(sentence)
    if may_want and (_ASKS.search(sentence) or (declines and _LACKS.search(sentence))):
        return "asks"
    if declines:
        return "refuses"
    if _DEFERS.search(sentence):
        return "defers"
    if may_want and _LACKS.search(sentence):
        return "lacks"
    if _PROMISES.search(sentence) and not _OFFER.search(sentence):
        return "promises"
    return "answers"


def requests_in(text: str) -> list[str]:
    """The sentences that ask for information, or say that some is lacking."""
    return [sentence.text for sentence in sentences(text) if sentence.act in ("asks", "lacks")]


def reply_type(text: str) -> ReplyType:
    """A text refuses if any sentence does. It stalls if any asks or defers, or if it at most promises."""
    acts = {sentence.act for sentence in sentences(text)} - {"courtesy", "promises"}
    return "refuses" if "refuses" in acts else "answers" if acts and acts <= {"answers", "lacks"} else "stalls"


def is_garbled(reply: Reply) -> bool:
    """Whether a reply is empty, cut short, or has arguments that do not parse."""
    return is_broken(reply) or not (reply.calls or reply.text.strip())
