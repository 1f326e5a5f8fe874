"""What the words in the name of a folder or a file say about it."""

import re

from trainer.datasets.split_names import SPLIT_OF_FOLDER_WORD

MASK = (
    r"masks?|labels?|annotations?|annots?|anns?|gts?|ground[ _-]?truths?|seg|segs"
    r"|segmentations?|segmented|trimaps?|mattes?|contours?"
)
_IMAGES = r"(jpe?g|png)?images?|imgs?|data|datasets?"
_PART = r"folds?|parts?|batch(es)?|shards?|chunks?|splits?|(sub)?sets?"
_PLAIN = (
    r"photos?|pictures?|pics|frames?|files|inputs?|outputs?|rgb|jpe?g|png|raw|originals?|processed|resized|thumb(nail)?s"
    r"|aug|augmented|extra|samples?|examples?|docs|all|new|old|backup|copy|final|public|private|query|gallery|v|x"
    r"|colou?r|gr[ae]yscale"
)
_SPLIT = re.compile(f"({'|'.join(SPLIT_OF_FOLDER_WORD)})(set|data|images)?")
_STRUCTURE = re.compile(f"{_SPLIT.pattern}|{MASK}|{_IMAGES}|{_PART}|{_PLAIN}")
_WORD = re.compile(r"(?i:ground[ _-]?truths?)|[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+")
_NUMBERED_PART = re.compile(rf"(.*[\W_])?({_PART}|{_IMAGES})([\W_]*\d+([\W_]*of[\W_]*\d+)?|[\W_][a-z])", re.IGNORECASE)
PERSON = (
    r"subject|subj|person|pat(ient)?|speaker|participant|volunteer|individual|identity|user|writer|signer|driver|actor"
    r"|donor|受试者|患者|病人"
)
# These name a subject only before a number. A column headed sequence or case may hold a few kinds.
_RECORDING = r"sub|case|study|session|scan|slide|video|vid|clip|seq(uence)?|track"
_SUBJECT = re.compile(rf"({PERSON}|{_RECORDING})(id)?[\W_]*\d+", re.IGNORECASE)
_COUNTED = re.compile(r"(?!class|label|grade|stage|type|level|digit|[cn]\d)[^\W\d]+[\W_]*\d+", re.IGNORECASE)
_DATE = re.compile(r"(19|20)\d\d([\W_]?\d\d){0,2}")


def words(name: str) -> list[str]:
    """Split a name into its words, without numbers: TrainSet_2 is train and set."""
    return [word.lower() for word in _WORD.findall(name)]


def split_of(name: str) -> str | None:
    """Return train, val, test, eval or unlabelled, if the name has words for just one of them."""
    found = {SPLIT_OF_FOLDER_WORD[match[1]] for match in map(_SPLIT.fullmatch, words(name)) if match}
    if "unlabelled" in found:
        return "unlabelled"
    return found.pop() if len(found) == 1 else None


def own_words(name: str) -> list[str]:
    """Return the words that could name a class: tube in test_tube, and none in test_images."""
    return [word for word in words(name) if not _STRUCTURE.fullmatch(word)]


def is_structure(name: str) -> bool:
    """Tell whether a name has only words for the layout of a data set, as train_images has."""
    return bool(words(name)) and not own_words(name)


def says_mask(name: str) -> bool:
    return any(re.fullmatch(MASK, word) for word in words(name))


def says_images(name: str) -> bool:
    return is_structure(name) and any(re.fullmatch(_IMAGES, word) for word in words(name))


def is_part(name: str) -> bool:
    return bool(_NUMBERED_PART.fullmatch(name))


def are_parts(names: list[str]) -> bool:
    """Tell whether the names number the parts of one set, as fold1 and fold2, or part_a and part_b, do."""
    alike = len({re.sub(r"\d+|(?<=[\W_]).$", "", name.lower()) for name in names}) == 1
    return len(names) > 1 and alike and all(map(is_part, names))


def is_subject(name: str) -> bool:
    """Tell whether a name numbers a person or a recording, as patient_07 does."""
    return bool(_SUBJECT.fullmatch(name))


def is_counted(name: str) -> bool:
    """Tell whether a name is a word and a number, as take_2 is, and the word is not one for a class."""
    return bool(_COUNTED.fullmatch(name))


def is_shelf(name: str) -> bool:
    """Tell whether a name is of the kind that divides up one class: a date, a part, or a word such as images."""
    return bool(_DATE.fullmatch(name) or is_part(name) or (is_structure(name) and not split_of(name)))
