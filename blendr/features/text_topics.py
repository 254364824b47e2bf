"""Topics of a text column, by TF-IDF and SVD."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from blendr.typing import FloatArray

if TYPE_CHECKING:
    from sklearn.feature_extraction.text import TfidfVectorizer

MAX_TEXT_COUNT = 20_000  # distinct texts that the vocabulary is learned from
MIN_PHRASE_FRACTION = 0.2
MAX_SHORT_TEXT_LENGTH = 60  # short texts are split into character trigrams, long ones into words


@dataclass(frozen=True, eq=False)
class TextTopics:
    """A fitted vectorizer, and `components` of shape (term_count, topic_count)."""

    vectorizer: "TfidfVectorizer"
    components: FloatArray

    @classmethod
    def fit(cls, distinct_texts: Sequence[object]) -> "TextTopics | None":
        """Return the topics of these texts, or None if they are mostly single words."""
        texts = [str(text) for text in distinct_texts[:: len(distinct_texts) // MAX_TEXT_COUNT + 1]]
        if np.mean([" " in text.strip() for text in texts]) < MIN_PHRASE_FRACTION:
            return None
        from sklearn.decomposition import TruncatedSVD
        from sklearn.feature_extraction.text import TfidfVectorizer

        is_long = np.mean([len(text) for text in texts]) > MAX_SHORT_TEXT_LENGTH
        tokenization = {"token_pattern": r"\S*\w|\S"} if is_long else {"analyzer": "char_wb", "ngram_range": (3, 3)}
        vectorizer = TfidfVectorizer(sublinear_tf=True, max_features=50_000, dtype=np.float32, **tokenization)
        term_weights = vectorizer.fit_transform(texts)
        topic_count = min(32 if is_long else 8, *term_weights.shape)
        svd = TruncatedSVD(topic_count, n_iter=2, random_state=0).fit(term_weights)
        return cls(vectorizer, np.ascontiguousarray(svd.components_.T))

    def transform(self, texts: Sequence[object]) -> FloatArray:
        """Return the topic weights, of shape (text_count, topic_count)."""
        return np.asarray(self.vectorizer.transform(map(str, texts)) @ self.components)
