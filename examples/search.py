"""Choose the method and multiplier by cross-validation, and check the choice on new rows."""

from sklearn.datasets import make_classification
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier

from streamsample.batch import ResamplingSearchCV

X, y = make_classification(6000, n_informative=6, weights=[0.94], random_state=0)
X_old, X_new, y_old, y_new = train_test_split(X, y, train_size=1000, stratify=y, random_state=0)

model = KNeighborsClassifier()
plain = ResamplingSearchCV(model, methods=["none"], random_state=0).fit(X_old, y_old)
search = ResamplingSearchCV(model, random_state=0).fit(X_old, y_old)

for name, fitted in (("without resampling", plain), ("searched", search)):
    print(
        f"{name}: method {fitted.best_method_} at multiplier {fitted.best_multiplier_:.3g}, "
        f"average precision {fitted.best_score_:.3f} on the folds "
        f"and {fitted.score(X_new, y_new):.3f} on new rows"
    )
predicted = search.predict_proba(X_new)[:, 1].mean()
print(f"rare share of the new rows: {y_new.mean():.1%}, predicted {predicted:.1%}")

search.plot().figure.savefig("search.png")
print("the scores of all candidates are drawn in search.png")
